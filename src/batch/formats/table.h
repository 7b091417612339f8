#pragma once

#include <array>
#include <optional>
#include <string>

#include "batch/formats/csv.h"
#include "batch/row.h"

namespace quire::batch {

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

  // The most that any record above the header has.
  struct Titles {
    std::array<std::size_t, kCsvSeparators.size()> width{};  // For each separator.
    bool have_columns = false;
  };

  bool seek_header(const Line& line);
  std::optional<Header> header_of(const CsvRecord& record, char separator, const Line& line) const;
  void check_titles(const Header& header, std::size_t title_width) const;
  bool repeats_header(const CsvRecord& record, const Line& last) const;
  void count_tabs(const Line& line);
  std::optional<Row> row_of(CsvRecord record, const Line& last);
  void name_columns(const std::vector<std::string>& names);
  void add_other_cells(std::vector<std::string>& cells, Cells& wanted) const;
  [[noreturn]] void refuse_header() const;

  std::string name_;
  std::string prompt_column_;
  std::array<CsvRecord, kCsvSeparators.size()>
      candidates_;             // Before the header: a record for each separator.
  std::string likely_header_;  // For the message, if none is found.
  int title_lines_ = 0;
  Titles titles_;
  std::optional<Header> header_;
  // Of the latest header: joined files may differ in the columns that are only carried along.
  std::vector<std::string> column_names_;
  std::vector<bool> is_named_;
  std::int64_t rows_ = 0;
  CsvRecord record_;
  std::int64_t record_line_ = 0;

  // Of the lines of `record_`, if tabs are the separator.
  struct Tabs {
    std::size_t count = 0;
    bool lines_are_rows = true;  // Each has the tabs of a row.
    bool are_indents = true;     // Each but the first starts with one, as code does.
  } tabs_;
};

}  // namespace quire::batch
