#pragma once

#include <array>
#include <optional>
#include <string>

#include "cli/csv.h"
#include "cli/row.h"

namespace quire::cli {

// Whether a line of a file of unknown format is a table's header, and not a prompt.
bool looks_like_header(const std::string& line, bool is_first);

// Turns the lines of a CSV or TSV file into rows. The header tells the separator and the columns.
// A fault that leaves it unclear where records end fails the job. Any other is that of its row.
class Table {
 public:
  // The name is for messages.
  Table(std::string name, const std::optional<std::string>& prompt_column);

  // Returns the row that the line completes, without its number.
  std::optional<Row> add(const Line& line);

  // Fails if the file must not end here.
  void finish() const;

  // For the log. Empty before the header.
  std::string description() const;

 private:
  struct Header {
    std::vector<std::string> names;
    char separator;
    std::size_t prompt;
    std::optional<std::size_t> id;
    bool is_padded;  // Spaces follow the separators, and so are no part of a cell.
    std::int64_t line;
  };

  bool seek_header(const Line& line);
  std::optional<Header> header_of(const CsvRecord& record, char separator, const Line& line) const;
  std::optional<Row> row_of(CsvRecord record, const Line& last) const;
  [[noreturn]] void refuse_header() const;

  std::string name_;
  std::string prompt_column_;
  std::array<CsvRecord, kCsvSeparators.size()>
      candidates_;             // Before the header: a record for each separator.
  std::string likely_header_;  // For the message, if none is found.
  int title_lines_ = 0;
  std::optional<Header> header_;
  bool may_be_title_ = false;  // The header is one word, and no row has followed.
  CsvRecord record_;
  std::int64_t record_line_ = 0;
};

}  // namespace quire::cli
