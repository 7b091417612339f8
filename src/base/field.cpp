#include "base/field.h"

#include <cmath>
#include <exception>

#include "base/error.h"
#include "base/files.h"

namespace quire {
namespace {

// Some writers give every number as a float, so 16.0 counts. A double holds every int exactly.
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

}  // namespace

Refuse refuse_in_file(const std::filesystem::path& path) {
  return [file = path.empty() ? "" : path.string() + ": "](const BadValue& bad) {
    if (!bad.given) fail("{}{} {}", file, bad.field, bad.rule);
    const std::string given = bad.given->is_null() ? "missing" : bad.given->dump(-1, ' ', true);
    fail("{}{} is {:.120}, but {}", file, bad.field, given, bad.rule);
  };
}

Field::Field(const Json& document, Refuse refuse)
    : Field({std::shared_ptr<void>(), &document}, "", std::make_shared<Source>(Source{std::move(refuse)})) {}

Field::Field(Json&& document, Refuse refuse)
    : Field(std::make_shared<const Json>(std::move(document)), "",
            std::make_shared<Source>(Source{std::move(refuse)})) {}

void Field::raise(const BadValue& bad) const {
  source_->refuse(bad);
  std::terminate();
}

void Field::expect(bool holds, std::string_view kind) const {
  if (!holds) refuse_value("must be {}", kind);
}

void Field::refuse_unless(const Json& neutral) const {
  if (unless(neutral)) refuse("is not supported");
}

void Field::refuse_unless(const Json& neutral, std::string_view rule) const {
  if (unless(neutral)) refuse_value("{}", rule);
}

// The record goes by addresses, which a value that has been freed could hand on. So it starts afresh.
Field Field::with_value(Json value) const {
  Field other(std::move(value), source_->refuse);
  other.path_ = path_;
  return other;
}

Field Field::with_defaults(const Json& defaults) const {
  Json filled = *value_;
  for (const auto& [key, value] : defaults.items()) filled.emplace(key, Json(value));
  return with_value(std::move(filled));
}

Field Field::unless(const Json& neutral) const {
  return *value_ == neutral ? Field({value_, &absent_value()}, path_, source_) : *this;
}

Field Field::operator[](std::string_view key) const {
  expect(!*this || value_->is_object(), "an object");
  const auto found = value_->find(key);
  if (found == value_->end()) return member(key, absent_value());
  source_->read.insert(&*found);
  return member(key, *found);
}

// Each path repeats its parent's, so a long key is cut short.
Field Field::member(std::string_view key, const Json& value) const {
  return {{value_, &value}, fmt::format("{}{}{:.100}", path_, path_.empty() ? "" : ".", key), source_};
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  std::vector<std::pair<std::string_view, Field>> members;
  if (!*this) return members;
  expect(value_->is_object(), "an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, member(key, value));
  }
  return members;
}

Field Field::item(std::size_t index) const {
  return {{value_, &(*value_)[index]}, fmt::format("{}[{}]", path_, index), source_};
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

int Field::in_range(int least, int most) const {
  if (!is_int(*value_) || as<int>() < least || as<int>() > most) {
    refuse_value("must be a whole number from {} to {}", least, most);
  }
  return as<int>();
}

float Field::positive(std::optional<float> fallback) const {
  if (!*this && fallback) return *fallback;
  expect(value_->is_number() && *value_ >= 1e-30 && *value_ <= 1e30, "a positive number");
  return value_->get<float>();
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
std::vector<int> Field::as() const {
  expect(value_->is_array(), "an array of token ids");
  std::vector<int> tokens;
  tokens.reserve(value_->size());
  for (const Json& id : *value_) {
    if (id.is_null()) refuse("must hold token ids, not null");
    if (!is_int(id)) raise({path_, "must hold token ids", &id});
    tokens.push_back(id.get<int>());
  }
  return tokens;
}

Field read_json_file(const std::filesystem::path& path) {
  return {Json(read_json_object(path)), refuse_in_file(path)};
}

Field read_json_file_if_present(const std::filesystem::path& path) {
  return is_present(path) ? read_json_file(path) : Field(Json::object(), refuse_in_file(path));
}

}  // namespace quire
