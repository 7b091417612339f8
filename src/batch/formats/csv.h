// Records of RFC 4180, with any separator: a cell in quotes may hold separators, line breaks and doubled
// quotes.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace quire::batch {

inline constexpr std::size_t kMaxColumns = 1 << 16;  // Excel has a quarter of that.
inline constexpr std::array kCsvSeparators = {',', '\t', ';', '|'};
inline constexpr char kNoSeparator = '\n';  // For a table of one column. No line holds it.

struct CsvRecord {
  std::vector<std::string> cells;  // At most one more than kMaxColumns.
  int lines = 0;
  std::size_t bytes = 0;
  bool in_quotes = false;    // The last cell goes on in the next line.
  bool stray_quote = false;  // Text follows a cell's closing quote. The cells after it are missing.

  // Adds the record's first line, or its next if it is `in_quotes`. A line break in a cell becomes LF.
  void add(std::string_view line, char separator);
};

}  // namespace quire::batch
