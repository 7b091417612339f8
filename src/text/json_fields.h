// Reads the members of a tokenizer's JSON files. An error names the key, as the library's own do not.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "text/added_tokens.h"

namespace quire {

// Null if there is no such member, or `object` is none.
inline const nlohmann::json& member_of(const nlohmann::json& object, const char* key) {
  static const nlohmann::json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

// T is bool or std::string.
template <typename T>
std::optional<T> optional_field(const nlohmann::json& object, const char* key) {
  const nlohmann::json& value = member_of(object, key);
  if (value.is_null()) return std::nullopt;
  const nlohmann::json wanted = T();
  if (value.type() != wanted.type()) fail("{} must be a {}", key, wanted.type_name());
  return value.get<T>();
}

inline std::string text_at(const nlohmann::json& object, const char* key) {
  if (std::optional<std::string> text = optional_field<std::string>(object, key)) return *std::move(text);
  fail("{} is missing", key);
}

inline bool flag_at(const nlohmann::json& object, const char* key, bool fallback) {
  return optional_field<bool>(object, key).value_or(fallback);
}

inline const nlohmann::json& list_at(const nlohmann::json& object, const char* key) {
  const nlohmann::json& value = member_of(object, key);
  if (!value.is_array()) fail("{} must be a list", key);
  return value;
}

inline Token parse_id(const nlohmann::json& id) {
  if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= kMaxTokenizerIds) {
    fail("a token's id must be a whole number below {}", kMaxTokenizerIds);
  }
  return id.get<Token>();
}

}  // namespace quire
