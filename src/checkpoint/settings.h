#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/files.h"

namespace quire {

// An object in a JSON file, whose errors name the file and the key. A null counts as an absent key.
class Settings {
 public:
  using json = nlohmann::json;

  explicit Settings(const std::filesystem::path& file)
      : object_(read_json_object(file)), where_(file.string() + ": ") {}

  const json& operator[](const char* key) const {
    static const json kAbsent;
    const auto found = object_.find(key);
    return found == object_.end() ? kAbsent : *found;
  }

  Settings with_defaults(json defaults) const {
    defaults.update(object_);
    return Settings(std::move(defaults), where_);
  }

  bool mentions(const char* key) const { return object_.contains(key); }

  [[noreturn]] void refuse(const char* key, std::string_view cause) const {
    const json& value = (*this)[key];
    const std::string text = value.is_null() ? "missing" : value.dump(-1, ' ', true);
    fail("{}{} is {:.120}, but {}", where_, key, text, cause);
  }

  // Refuses any value but the one that Quire implements.
  void require(const char* key, const json& value, std::string_view cause) const {
    if (!(*this)[key].is_null() && (*this)[key] != value) refuse(key, cause);
  }

  Settings section(const char* key) const {
    const json& value = (*this)[key];
    if (!value.is_null() && !value.is_object()) refuse(key, "must be an object");
    return Settings(value, where_ + key + '.');
  }

  int count(const char* key, int fallback, int limit) const {
    const json& value = (*this)[key];
    if (value.is_null()) return fallback;
    if (!value.is_number_unsigned() || value < 1 || value > limit) {
      refuse(key, fmt::format("must be a whole number from 1 to {}", limit));
    }
    return value;
  }

  float positive(const char* key, std::optional<float> fallback = {}) const {
    const json& value = (*this)[key];
    if (value.is_null() && fallback) return *fallback;
    if (!value.is_number() || value < 1e-30 || value > 1e30) refuse(key, "must be a positive number");
    return value;
  }

  bool flag(const char* key) const {
    const json& value = (*this)[key];
    if (!value.is_null() && !value.is_boolean()) refuse(key, "must be true or false");
    return value.is_boolean() && value.get<bool>();
  }

 private:
  Settings(json object, std::string where) : object_(std::move(object)), where_(std::move(where)) {}

  json object_;
  std::string where_;
};

}  // namespace quire
