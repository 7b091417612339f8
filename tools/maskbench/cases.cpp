#include "tools/maskbench/cases.h"

#include <fmt/ranges.h>

#include <cstdlib>
#include <vector>

namespace quire::maskbench {
namespace {

constexpr std::string_view kIntegerChars = "-0123456789";
constexpr std::size_t kCharsBeyond64Bits = 20;

}  // namespace

Case::Case(std::string_view file) : file_(parse_json_object<Json>(file)) {
  if (!file_.contains("tests")) file_["tests"] = Json::array();
  // The instances come after the schema, so their digits win.
  for (std::size_t start = 0; (start = file.find_first_of(kIntegerChars, start)) != std::string_view::npos;) {
    const std::string digits(file.substr(start, file.find_first_not_of(kIntegerChars, start) - start));
    if (digits.size() >= kCharsBeyond64Bits && Json::accept(digits)) {
      long_integers_[std::strtod(digits.c_str(), nullptr)] = digits;
    }
    start += digits.size();
  }
}

std::string Case::text_of(const Json& value) const {
  if (value.is_number_float()) {
    const auto number = value.get<double>();
    if (const auto found = long_integers_.find(number); found != long_integers_.end()) return found->second;
    const std::string text = fmt::to_string(number);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& [name, part] : value.items()) {
    parts.push_back(value.is_array() ? text_of(part) : Json(name).dump() + ": " + text_of(part));
  }
  const std::string_view brackets = value.is_array() ? "[]" : "{}";
  return fmt::format("{}{}{}", brackets[0], fmt::join(parts, ", "), brackets[1]);
}

}  // namespace quire::maskbench
