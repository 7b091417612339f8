#include "tests/fuzz/mutations.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace quire::fuzz {
namespace {

// clang-format off
constexpr std::array kJsonValues = {
    "null", "true", "false", "0", "1", "2", "-1", "64", "0.5", "1e-29", "1e29", "1e300", "65536", "2147483647",
    "2147483648", "-2147483649", "9223372036854775807", "18446744073709551615", R"("")", R"(" ")", R"("\n")",
    R"("\u0000")", R"("é😀")", "[]", "{}", "[null]", "[[]]", "[{}]", "[0]", R"([""])"};
constexpr std::array kJinjaValues = {
    "none", "true", "nothing", "0", "1", "-1", "2.5", "1e308", "(1e308*9-1e308*9)", "2**63", "(-(2**100))", "''",
    "' é\\n'", "'é\\0'", "'%s{}'", "'a.0'", "[]", "(1,)", "{}", "[[1,'a'],none]", "{'a':1,2:[]}", "range(3)",
    "namespace(a=1)", "'a'.split", "loop"};
constexpr std::array kOperators = {"+", "-", "*", "/", "//", "%", "**", "~", "<", "==", "in", "or"};
// clang-format on

// From after a colon, a comma or an opening bracket, to the next comma or closing bracket of that level.
std::string_view some_item(std::string_view text, std::minstd_rand& random) {
  const std::size_t before = text.find_first_of(":,[{", random() % (text.size() + 1));
  text.remove_prefix(before == std::string_view::npos ? text.size() : before + 1);
  std::size_t end = 0;
  bool in_string = false;
  for (int depth = 0; end < text.size(); ++end) {
    const char byte = text[end];
    in_string ^= byte == '"';
    if (in_string) {
      end += byte == '\\';
      continue;
    }
    depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
    if (depth < 0 || (depth == 0 && byte == ',')) break;
  }
  return text.substr(0, end);
}

const auto& one_of(const auto& items, std::minstd_rand& random) { return items[random() % items.size()]; }

}  // namespace

// Drops, adds, wraps or replaces a value or a member.
std::string mutate_json(std::string_view text, std::span<const std::string> words, std::minstd_rand& random) {
  const auto word = [&] { return one_of(words, random); };
  const std::string_view item = some_item(text, random);
  const std::size_t start = item.data() - text.data();
  const std::string other(some_item(text, random));
  const std::array<std::string, 4> values = {one_of(kJsonValues, random), one_of(kJsonValues, random), word(),
                                             other};
  const std::string& value = one_of(values, random);
  std::string changed(text);
  switch (random() % 8) {
    case 0:
      return changed.erase(start, item.size() + 1);
    case 1:
      return changed.insert(start, other + ',');
    case 2:
      return changed.insert(start + item.size(), fmt::format(",{}:{}", word(), value));
    case 3:
      return changed.replace(
          start, item.size(),
          random() % 2 ? fmt::format("[{}]", item) : fmt::format("{{{}:{}}}", word(), item));
    default:
      return changed.replace(start, item.size(), value);
  }
}

// Applies something to what a print tag holds, or replaces a name or a number.
std::string mutate_jinja(std::string_view text, std::span<const std::string> words,
                         std::minstd_rand& random) {
  const auto name = [&] {
    const std::string& word = one_of(words, random);
    return word.substr(1, word.size() - 2);
  };
  const auto value = [&] {
    return random() % 4 == 0 ? one_of(words, random) : std::string(one_of(kJinjaValues, random));
  };
  const std::size_t place = random() % (text.size() + 1);
  if (random() % 2 == 0) {
    const std::array<std::string, 7> suffixes = {fmt::format("|{}", name()),
                                                 fmt::format("|{}({})", name(), value()),
                                                 fmt::format(".{}({},{})", name(), value(), value()),
                                                 fmt::format(" is {}", name()),
                                                 fmt::format(" {} {}", one_of(kOperators, random), value()),
                                                 fmt::format("[{}:{}]", value(), value()),
                                                 fmt::format("}}}}{{{{{}", value())};
    return std::string(text).insert(std::min(text.find("}}", place), text.size()), one_of(suffixes, random));
  }
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_0123456789";
  const std::size_t start = text.find_last_not_of(kLetters, text.find_first_of(kLetters, place)) + 1;
  const std::size_t size = text.find_first_not_of(kLetters, start) - start;
  return std::string(text).replace(start, size, random() % 2 == 0 ? name() : value());
}

}  // namespace quire::fuzz
