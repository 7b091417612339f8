#include "grammar/json/bare_values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "grammar/schema/formula.h"

namespace quire::grammar {
namespace {

constexpr std::string_view kNumberBytes = "0123456789+-.eE";

std::vector<std::string_view> words_of(unsigned kinds, ObjectSyntax::Words words) {
  std::vector<std::string_view> list;
  const auto add = [&](unsigned kind, std::string_view json, std::string_view python) {
    if ((kinds & kind) == 0) return;
    list.push_back(json);
    if (words != ObjectSyntax::Words::kJson) list.push_back(python);
  };
  add(term::Kinds::kNull, "null", "None");
  add(term::Kinds::kTrue, "true", "True");
  add(term::Kinds::kFalse, "false", "False");
  return list;
}

bool starts_container(std::string_view text, unsigned kinds) {
  return (text.starts_with('[') && (kinds & term::Kinds::kArray)) ||
         (text.starts_with('{') && (kinds & term::Kinds::kObject));
}

}  // namespace

bool is_bare_string(std::string_view text, unsigned kinds, ObjectSyntax::Words words) {
  if ((kinds & term::Kinds::kString) == 0) return false;
  if (starts_container(text, kinds)) return !is_json_text(text);
  if ((kinds & term::Kinds::kNumber) && is_json_number(text)) return false;
  return std::ranges::count(words_of(kinds, words), text) == 0;
}

bool starts_bare_string(std::string_view start, unsigned kinds) {
  constexpr std::size_t kLongestWord = 5;
  if (kinds == term::Kinds::kString) return true;
  return (kinds & term::Kinds::kString) && start.size() > kLongestWord && !starts_container(start, kinds) &&
         kNumberBytes.find(start.back()) == std::string_view::npos;
}

// The first byte decides about a container, so that no long text has two readings.
std::string unlike_bare_strings(unsigned kinds, ObjectSyntax::Words words) {
  if ((kinds & term::Kinds::kString) == 0) return ".*";
  std::vector<std::string_view> options = words_of(kinds, words);
  if (kinds & term::Kinds::kNumber) options.emplace_back(R"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)");
  if (kinds & term::Kinds::kArray) options.emplace_back(R"(\[.*)");
  if (kinds & term::Kinds::kObject) options.emplace_back(R"(\{.*)");
  return options.empty() ? R"([^\s\S])" : fmt::to_string(fmt::join(options, "|"));
}

bool is_json_number(std::string_view text) {
  return text.find_first_not_of(kNumberBytes) == std::string_view::npos && is_json_text(text);
}

bool is_json_text(std::string_view text) {
  return !text.starts_with('\xEF') && text.find('\0') == std::string_view::npos && Json::accept(text);
}

}  // namespace quire::grammar
