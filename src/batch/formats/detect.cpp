#include "batch/formats/detect.h"

#include <algorithm>
#include <cctype>
#include <span>
#include <vector>

#include "base/error.h"
#include "batch/formats/columns.h"
#include "batch/formats/csv.h"

namespace quire::batch {
namespace {

struct SampleRecord : CsvRecord {
  std::int64_t line = 0;
};
using Sample = std::span<const SampleRecord>;

enum class Likeness { kNone, kUnclear, kHeader };

// Without the empty ones. The last may be `in_quotes`, as the lines are only the file's first.
std::vector<SampleRecord> records_of(const std::deque<Line>& lines, char separator) {
  std::vector<SampleRecord> records;
  for (const Line& line : lines) {
    if (records.empty() || !records.back().in_quotes) {
      if (line.is_blank) continue;
      records.emplace_back().line = line.number;
    }
    records.back().add(line.text, separator);
    if (!records.back().in_quotes && filled_width(records.back().cells) == 0) records.pop_back();
  }
  return records;
}

bool names_prompt(const CsvRecord& record) { return !columns_named(record.cells, kPromptColumn).empty(); }

bool names_prompt_and_id(const CsvRecord& record) {
  return names_prompt(record) && !id_columns(record.cells).empty() && !starts_like_sentence(record.cells);
}

// Whether it has a separator that prose would not: one without a space after it, or one after quotes.
bool has_columns(const CsvRecord& record) {
  return record.lines > 1 || std::any_of(record.cells.begin() + 1, record.cells.end(),
                                         [](const std::string& cell) { return !cell.starts_with(' '); });
}

// By the names in a record, and whether most of the records below it have columns.
Likeness likeness_of(const CsvRecord& record, Sample below, bool is_first) {
  const std::vector<std::string>& cells = record.cells;
  const bool names_both = names_prompt_and_id(record);
  const bool names_one = cells.size() > 1 && is_tight(cells) &&
                         (names_prompt(record) || (!id_columns(cells).empty() && filled_width(cells) > 1));
  if (!names_both && !names_one) return Likeness::kNone;

  const auto fits = [&](const CsvRecord& row) {
    return has_columns(row) || (names_both && row.cells.size() > 1);
  };
  const bool is_in_place = is_first || names_both;
  if (2 * std::ranges::count_if(below, fits) > std::ssize(below)) {
    return is_in_place && !starts_like_sentence(cells) ? Likeness::kHeader : Likeness::kUnclear;
  }
  if (!is_in_place || (!names_both && cells[0].find(' ') != std::string::npos)) return Likeness::kNone;
  return is_first && below.empty() ? Likeness::kHeader : Likeness::kUnclear;
}

bool is_identifier(const std::string& cell) {
  return !cell.empty() && std::isalpha(static_cast<unsigned char>(cell[0])) &&
         std::ranges::all_of(cell, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

// Whether records of one width have a further sign of a table, so that no name needs to be known.
bool is_grid(Sample records, char separator) {
  if (records.size() < 2 || records[0].in_quotes) return false;
  const std::vector<std::string>& names = records[0].cells;
  const Sample rows = records.subspan(1);
  const auto is_as_wide = [&](const CsvRecord& row) {
    return !row.stray_quote && (row.in_quotes ? names.size() > 1 && row.cells.size() <= names.size()
                                              : row.cells.size() == names.size());
  };
  if (!std::ranges::all_of(rows, is_as_wide)) return false;

  const bool has_words = std::ranges::all_of(names, is_identifier);
  const bool has_line_break =
      std::ranges::any_of(records, [](const CsvRecord& row) { return row.lines > 1; });
  if (names.size() == 1) return has_words && has_line_break;
  if (separator == '\t') {
    // A tab that only indents or trails a prompt separates nothing.
    return has_line_break || std::ranges::any_of(rows, [](const CsvRecord& row) {
             return std::ranges::count_if(row.cells, is_filled) > 1;
           });
  }
  const bool has_index = names[0].empty();  // As pandas writes it.
  return is_tight(names) && !starts_like_sentence(names) &&
         (has_index || has_line_break || (has_words && std::ranges::all_of(rows, has_columns)));
}

}  // namespace

bool is_plain_header(const std::string& line) {
  return std::ranges::any_of(kCsvSeparators, [&](char separator) {
    CsvRecord record;
    record.add(line, separator);
    return record.cells.size() == 1 ? names_prompt(record) && !record.stray_quote
                                    : names_prompt_and_id(record);
  });
}

bool starts_like_table(const std::deque<Line>& lines, const std::string& name) {
  std::int64_t unclear_line = 0;
  for (const char separator : kCsvSeparators) {
    const std::vector<SampleRecord> all = records_of(lines, separator);
    const Sample records = all;
    for (std::size_t i = 0; i < records.size(); ++i) {
      const Likeness likeness = likeness_of(records[i], records.subspan(i + 1), /*is_first=*/i == 0);
      if (likeness == Likeness::kHeader) return true;
      if (likeness == Likeness::kUnclear && unclear_line == 0) unclear_line = records[i].line;
    }
    if (unclear_line != 0) continue;
    const bool has_title = records.size() > 3 && records[0].cells.size() == 1 && records[1].cells.size() > 1;
    if (is_grid(records.subspan(has_title ? 1 : 0), separator)) return true;
  }
  if (unclear_line != 0) {
    fail("{}: line {} could be a table's header or a prompt; say which with --input-format csv or text", name,
         unclear_line);
  }
  return false;
}

}  // namespace quire::batch
