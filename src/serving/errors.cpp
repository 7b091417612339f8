#include "serving/errors.h"

#include "base/field.h"
#include "text/utf8.h"

namespace quire::serving {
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

void check_total(const std::string& field, std::string_view what, std::size_t total, std::size_t limit) {
  if (total <= limit) return;
  throw InvalidRequest(field,
                       fmt::format("{} is {}, and the limit is {}: split the request.", what, total, limit));
}

}  // namespace quire::serving
