#include "batch/formats/columns.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "text/utf8.h"

namespace quire::batch {

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

bool is_filled(const std::string& cell) { return cell.find_first_not_of(" \t\n") != std::string::npos; }

std::string column_key(std::string_view name) {
  std::string key = trimmed(replace_all(name, "\u00A0", " "));
  for (char& c : key)
    c = c == ' ' || c == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return key;
}

std::vector<std::size_t> columns_named(const std::vector<std::string>& names, const std::string& name) {
  const std::string key = column_key(name);
  std::vector<std::size_t> exact;
  std::vector<std::size_t> alike;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (column_key(names[i]) == key) (names[i] == name ? exact : alike).push_back(i);
  }
  return exact.empty() ? alike : exact;
}

std::vector<std::size_t> id_columns(const std::vector<std::string>& names) {
  std::vector<std::size_t> columns = columns_named(names, "custom_id");
  return columns.empty() ? columns_named(names, "id") : columns;
}

std::vector<std::string> distinct_names(const std::vector<std::string>& names) {
  std::vector<std::string> distinct;
  std::set<std::string> taken;
  for (const std::string& written : names) {
    const std::string suffix = '_' + std::to_string(distinct.size() + 1);
    std::string name = is_filled(written) ? trimmed(written) : "column" + suffix;
    while (!taken.insert(name).second) name += suffix;
    distinct.push_back(std::move(name));
  }
  return distinct;
}

std::size_t filled_width(const std::vector<std::string>& cells) {
  std::size_t width = cells.size();
  while (width > 0 && !is_filled(cells[width - 1])) --width;
  return width;
}

bool is_tight(const std::vector<std::string>& cells) {
  return std::ranges::none_of(cells, [](const std::string& cell) { return cell.starts_with(' '); });
}

bool starts_like_sentence(const std::vector<std::string>& cells) {
  const std::string first = trimmed(cells.front());
  return std::ranges::count(first, ' ') > 2 || first.find(": ") != std::string::npos;
}

}  // namespace quire::batch
