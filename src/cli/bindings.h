// How an option's text is read into its field.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace quire::cli {

using Words = std::vector<std::string>;

struct Binding {
  std::string value_name;    // Such as "N". Empty for a switch, whose text is "true" or "false".
  std::string default_text;  // Empty if the field starts unset.
  // Fails with what the text must be, as in "a number from 0 to 1", or throws Unsupported.
  std::function<void(const std::string&)> read;
  std::function<void()> clear = nullptr;  // Set for a list, to which each read() adds.
  bool repeats = false;                   // Each of its flags counts, and not only the last.
};

// The value name of an option whose text is a JSON object.
inline constexpr const char* kJsonValue = "JSON";

// The reason why an option is refused whatever its text.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename Value>
std::string show(const Value& value) {
  return fmt::to_string(value);
}
template <typename Value>
std::string show(const std::optional<Value>&) {
  return {};
}

template <typename Number>
bool parse_number(std::string_view digits, Number& value) {
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size();
}

template <typename Field>
Binding text(Field& field, const char* value_name) {
  return {value_name, show(field), [&field](const std::string& value) {
            if (value.empty()) fail("at least one character");
            field = value;
          }};
}

template <typename Field, typename Number>
Binding number(Field& field, Number least, Number most) {
  constexpr bool kWhole = std::is_integral_v<Number>;
  return {kWhole ? "N" : "F", show(field), [&field, least, most](const std::string& digits) {
            Number value{};
            const bool in_range = parse_number(digits, value) && value >= least && value <= most;  // Not NaN.
            if (!in_range) fail("a {}number from {} to {}", kWhole ? "whole " : "", least, most);
            field = value;
          }};
}

// `names` are in the order of the enumerators.
template <typename Enum>
Binding choice(Enum& field, const Words& names, const std::map<std::string, Enum>& synonyms = {}) {
  return {fmt::to_string(fmt::join(names, "|")), names[static_cast<int>(field)],
          [&field, names, synonyms](const std::string& name) {
            const auto found = std::ranges::find(names, name);
            if (found == names.end() && !synonyms.contains(name)) fail("one of {}", fmt::join(names, ", "));
            field = found == names.end() ? synonyms.at(name) : static_cast<Enum>(found - names.begin());
          }};
}

Binding toggle(bool& field);

// As in vLLM, these two take the suffixes k, m, g and t for powers of 1000, and their capitals for powers of
// 1024. A count of "auto" or -1 unsets the field.
Binding size(std::optional<std::int64_t>& field);
Binding token_count(std::optional<int>& field, int most);

// One word for each time that the flag stands.
Binding repeated(Words& field, const char* value_name);

Binding words(Words& field, const char* value_name);

// Also takes a JSON array in one word. `check` fails with what each item must be.
Binding json_or_words(Words& field, const char* value_name, void (*check)(std::string_view));

// Adds a reason to the refusals of `binding`.
Binding because(const std::string& reason, Binding binding);

}  // namespace quire::cli
