#include "api/request_body.h"

#include "api/limits.h"
#include "text/utf8.h"

namespace quire::api {
namespace {

std::string describe(const Json& value) {
  if (value.is_string()) return excerpt(value.get_ref<const std::string&>());
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : value.dump();
}

std::string complaint_of(const BadValue& bad) {
  if (!bad.given) return bad.rule;
  if (bad.given->is_null()) return "is required, and " + bad.rule;
  return fmt::format("{}, not {}", bad.rule, describe(*bad.given));
}

}  // namespace

void refuse_request(const BadValue& bad) {
  throw InvalidRequest(bad.field, fmt::format("'{}' {}.", bad.field, complaint_of(bad)));
}

Field one_spelling(std::initializer_list<Field> spellings) {
  const Field* chosen = spellings.begin();
  for (const Field& field : spellings) {
    if (!field) continue;
    if (!*chosen) chosen = &field;
    if (field.json() != chosen->json())
      field.refuse("means the same as '{}', and differs from it", chosen->path());
  }
  return *chosen;
}

void ValueBudget::spend(const Json& value, const Field& blamed) {
  if (++spent_ > kMaxFreeValues)
    blamed.refuse("is past the limit of {} JSON values in a request", kMaxFreeValues);
  if (!value.is_structured()) return;
  for (const Json& inner : value) spend(inner, blamed);
}

}  // namespace quire::api
