#include "batch/formats/csv.h"

#include <algorithm>

namespace quire::batch {
namespace {

std::string_view after_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

// Moves `text` into `cell` up to the closing quote, and returns whether there was one.
bool read_quoted(std::string_view& text, std::string& cell) {
  for (;;) {
    const std::size_t quote = text.find('"');
    cell += text.substr(0, quote);
    if (quote == std::string_view::npos) return false;
    text.remove_prefix(quote + 1);
    if (!text.starts_with('"')) return true;
    cell += '"';
    text.remove_prefix(1);
  }
}

}  // namespace

void CsvRecord::add(std::string_view line, char separator) {
  ++lines;
  bytes += line.size() + 1;
  while (in_quotes || cells.size() <= kMaxColumns) {
    const std::string_view whole = line;
    const bool continues = in_quotes;
    if (continues) {
      cells.back() += '\n';
    } else {
      cells.emplace_back();
      in_quotes = after_spaces(line).starts_with('"');
      if (in_quotes) line = after_spaces(line).substr(1);
    }
    bool is_plain = !in_quotes;
    if (in_quotes) {
      if (!read_quoted(line, cells.back())) return;
      in_quotes = false;
      line = after_spaces(line);
      is_plain = !line.empty() && line.front() != separator;
      // Files with tabs or with one column are often written with no quoting: "Hi," she said.
      stray_quote = is_plain && (continues || (separator != '\t' && separator != kNoSeparator));
      if (stray_quote) return;
    }
    if (is_plain) {
      cells.back() = whole.substr(0, whole.find(separator));
      line = whole.substr(cells.back().size());
    }
    if (line.empty()) return;
    line.remove_prefix(1);
  }
}

}  // namespace quire::batch
