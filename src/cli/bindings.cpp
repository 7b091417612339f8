#include "cli/bindings.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace quire::cli {
namespace {

// 0 if the text is no such number.
double parse_scaled(std::string_view digits) {
  constexpr std::string_view kSuffixes = "kKmMgGtT";
  double unit = 1;
  if (!digits.empty() && kSuffixes.find(digits.back()) != std::string_view::npos) {
    const std::size_t suffix = kSuffixes.find(digits.back());
    for (std::size_t i = 0; i <= suffix / 2; ++i) unit *= suffix % 2 ? 1024 : 1000;
    digits.remove_suffix(1);
  }
  double count = 0;
  return parse_number(digits, count) && std::isfinite(count) ? count * unit : 0;
}

Words items_of(const std::string& word) {
  if (!word.starts_with('[')) return {word};
  try {
    return nlohmann::json::parse(word).get<Words>();
  } catch (const nlohmann::json::exception&) {
    fail("plain words or a JSON array of strings");
  }
}

}  // namespace

Binding toggle(bool& field) {
  return {"", field ? "on" : "", [&field](const std::string& word) {
            if (word != "true" && word != "false") fail("true or false");
            field = word == "true";
          }};
}

Binding size(std::optional<std::int64_t>& field) {
  return {"SIZE", "", [&field](const std::string& digits) {
            const double bytes = parse_scaled(digits);
            if (bytes < 1 || bytes > 0x1p50) fail("a size in bytes up to 1024T, such as 512M or 1.5G");
            field = static_cast<std::int64_t>(bytes);
          }};
}

Binding token_count(std::optional<int>& field, int most) {
  return {"N", "", [&field, most](const std::string& digits) {
            if (digits == "auto" || digits == "-1") {
              field.reset();
              return;
            }
            const double count = parse_scaled(digits);
            const bool is_whole = std::abs(count - std::round(count)) < 1e-6;  // 32.3 * 1000 is not exactly.
            if (count < 1 || count > most || !is_whole) {
              fail("auto or a whole number from 1 to {}, such as 4096 or 4K", most);
            }
            field = static_cast<int>(std::lround(count));
          }};
}

Binding repeated(Words& field, const char* value_name) {
  return {.value_name = value_name,
          .read = [&field](const std::string& word) { field.push_back(word); },
          .repeats = true};
}

Binding words(Words& field, const char* value_name) {
  return {fmt::format("{}...", value_name), "",
          [&field](const std::string& word) {
            if (word.empty()) fail("at least one character");
            if (std::ranges::count(field, word) == 0) field.push_back(word);
          },
          [&field] { field.clear(); }};
}

Binding json_or_words(Words& field, const char* value_name, void (*check)(std::string_view)) {
  return {fmt::format("{}...", value_name), fmt::to_string(fmt::join(field, " ")),
          [&field, check](const std::string& word) {
            for (const std::string& item : items_of(word)) {
              check(item);
              field.push_back(item);
            }
          },
          [&field] { field.clear(); }};
}

Binding because(const std::string& reason, Binding binding) {
  binding.read = [reason, read = binding.read](const std::string& text) {
    try {
      read(text);
    } catch (const std::runtime_error& expected) {
      fail("{}: {}", expected.what(), reason);
    }
  };
  return binding;
}

}  // namespace quire::cli
