#include "api/fields.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "api/limits.h"
#include "text/utf8.h"

namespace quire::api {
namespace {

// Some clients write every number as a float, so 16.0 counts. A double holds every int exactly.
bool is_int(const Json& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::trunc(number) && number >= std::numeric_limits<int>::min() &&
         number <= std::numeric_limits<int>::max();
}

const Json& absent_value() {
  static const Json absent;
  return absent;
}

std::string describe(const Json& value) {
  if (value.is_string()) return excerpt(value.get_ref<const std::string&>());
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : value.dump();
}

}  // namespace

Field::operator bool() const { return !value_->is_null(); }

void Field::expect(bool holds, std::string_view kind) const {
  if (holds) return;
  if (!*this) refuse("is required, and must be {}", kind);
  refuse("must be {}, not {}", kind, describe(*value_));
}

void Field::refuse_unless(const Json& neutral) const {
  if (*this && *value_ != neutral) refuse("is not supported");
}

Field Field::unless(const Json& neutral) const {
  return *value_ == neutral ? Field(absent_value(), path_, read_) : *this;
}

Field Field::operator[](std::string_view key) const {
  expect(!*this || value_->is_object(), "an object");
  const auto found = value_->find(key);
  if (found == value_->end()) return member(key, absent_value());
  read_->insert(&*found);
  return member(key, *found);
}

// Each path repeats its parent's, so a long key is cut short.
Field Field::member(std::string_view key, const Json& value) const {
  return Field(value, fmt::format("{}{}{:.100}", path_, path_.empty() ? "" : ".", key), read_);
}

Field Field::item(std::size_t index) const {
  return Field((*value_)[index], fmt::format("{}[{}]", path_, index), read_);
}

void Field::limit_items(std::size_t limit) const {
  expect(value_->is_array(), "an array");
  if (value_->size() > limit) refuse("has {} items, and the limit is {}", value_->size(), limit);
}

std::vector<Field> Field::items(std::size_t limit) const {
  limit_items(limit);
  std::vector<Field> items;
  items.reserve(value_->size());
  while (items.size() < value_->size()) items.push_back(item(items.size()));
  return items;
}

template <>
bool Field::as() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

template <>
int Field::as() const {
  expect(is_int(*value_), "an integer that fits in 32 bits");
  return value_->get<int>();
}

template <>
std::uint64_t Field::as() const {
  if (is_int(*value_)) return static_cast<std::uint64_t>(value_->get<int>());
  expect(value_->is_number_integer(), "an integer that fits in 64 bits");
  return value_->get<std::uint64_t>();
}

template <>
float Field::as() const {
  expect(value_->is_number(), "a number");
  expect(std::abs(value_->get<double>()) <= std::numeric_limits<float>::max(), "within a float's range");
  return value_->get<float>();
}

template <>
std::string Field::as() const {
  expect(value_->is_string(), "a string");
  return value_->get<std::string>();
}

template <>
std::vector<Token> Field::as() const {
  expect(value_->is_array(), "an array of token ids");
  std::vector<Token> tokens;
  tokens.reserve(value_->size());
  for (const Json& id : *value_) {
    if (!is_int(id)) refuse("must hold token ids, not {}", describe(id));
    tokens.push_back(id.get<Token>());
  }
  return tokens;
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
