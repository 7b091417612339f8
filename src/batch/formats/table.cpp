#include "batch/formats/table.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "batch/formats/columns.h"
#include "text/utf8.h"

namespace quire::batch {
namespace {

constexpr int kMaxTitleLines = 20;
constexpr const char* kQuoting = "put the whole cell in quotes, and double those within it";

std::set<std::string> keys_of(const std::vector<std::string>& cells) {
  std::set<std::string> keys;
  for (const std::string& cell : cells) {
    if (is_filled(cell)) keys.insert(column_key(cell));
  }
  return keys;
}

bool names_id_and_more(const std::vector<std::string>& cells) {
  return !id_columns(cells).empty() && std::ranges::count_if(cells, is_filled) > 1;
}

}  // namespace

Table::Table(std::string name, const std::optional<std::string>& prompt_column)
    : name_(std::move(name)), prompt_column_(prompt_column.value_or(kPromptColumn)) {}

std::optional<Row> Table::add(const Line& line) {
  if (!record_.in_quotes) record_line_ = line.number;
  if (record_.bytes + line.text.size() > kMaxRowBytes) {
    fail("{}: the record at line {} is longer than the limit of {} MiB", name_, record_line_,
         kMaxRowBytes >> 20);
  }
  if (!header_ || (rows_ == 0 && !record_.in_quotes)) {
    if (seek_header(line) || !header_) return std::nullopt;
  }
  if (header_->separator == '\t') count_tabs(line);
  record_.add(line.text, header_->separator);
  if (record_.in_quotes) return std::nullopt;
  std::optional<Row> row = row_of(std::exchange(record_, {}), line);
  if (row) ++rows_;
  return row;
}

// Returns whether the line ends a header. The separator is the one that gives it the most columns. Until a
// row has come, a wider header shows that the one before it was a title.
bool Table::seek_header(const Line& line) {
  if (line.is_blank || (!header_ && line.text.size() == 5 && line.text.starts_with("sep="))) return false;
  std::optional<Header> best;
  std::size_t title_width = 0;
  Titles titles = titles_;
  bool names_id = false;
  bool has_cells = true;
  for (std::size_t i = 0; i < kCsvSeparators.size(); ++i) {
    candidates_[i].add(line.text, kCsvSeparators[i]);
    if (candidates_[i].in_quotes) continue;
    const CsvRecord record = std::exchange(candidates_[i], {});
    const std::vector<std::string>& cells = record.cells;
    names_id = names_id || names_id_and_more(cells);
    has_cells = has_cells && std::ranges::any_of(cells, is_filled);
    titles.width[i] = std::max(titles.width[i], filled_width(cells));
    titles.have_columns =
        titles.have_columns || (is_tight(cells) && std::ranges::count_if(cells, is_filled) > 1);
    if (header_ && (filled_width(cells) <= filled_width(header_->names) || starts_like_sentence(cells) ||
                    !(is_tight(cells) || names_id_and_more(cells)))) {
      continue;
    }
    std::optional<Header> header = header_of(record, kCsvSeparators[i], line);
    if (header && (!best || header->names.size() > best->names.size())) {
      best = std::move(header);
      title_width = titles_.width[i];
    }
  }
  if (best) check_titles(*best, title_width);
  if (has_cells) titles_ = titles;
  if (best) {
    header_ = std::move(best);
    name_columns(header_->names);
    candidates_ = {};
    return true;
  }
  if (header_) return false;
  if (names_id || (has_cells && likely_header_.empty())) likely_header_ = line.text;
  if (names_id || ++title_lines_ > kMaxTitleLines) refuse_header();
  return false;
}

std::optional<Table::Header> Table::header_of(const CsvRecord& record, char separator,
                                              const Line& line) const {
  const std::vector<std::size_t> prompts = columns_named(record.cells, prompt_column_);
  if (prompts.empty() || record.stray_quote) return std::nullopt;
  if (record.cells.size() > kMaxColumns) fail("{}: more columns than the limit of {}", name_, kMaxColumns);
  std::vector<std::size_t> ids = id_columns(record.cells);
  std::erase(ids, prompts[0]);
  if (prompts.size() > 1 || ids.size() > 1) {
    fail("{}: line {} has several columns named {}; rename all but one", name_, line.number,
         excerpt(record.cells[prompts.size() > 1 ? prompts[0] : ids[0]]));
  }
  return Header{.names = record.cells,
                .separator = record.cells.size() == 1 ? kNoSeparator : separator,
                .prompt = prompts[0],
                .id = ids.empty() ? std::nullopt : std::optional(ids[0]),
                .is_padded = record.cells.size() > 1 && record.cells[1].starts_with(' '),
                .line = line.number};
}

// A record that holds the word "prompt" must not turn those above it into titles.
void Table::check_titles(const Header& header, std::size_t title_width) const {
  if (title_width == 0) return;
  const bool may_be_row =
      titles_.have_columns || starts_like_sentence(header.names) || (header_ && header_->names.size() == 1);
  if (title_width < filled_width(header.names) && (header.id || !may_be_row)) return;
  fail(
      "{}: it is unclear whether line {} is the header or a row; delete the lines above it if they are "
      "titles, or "
      "else name the prompts' column with --prompt-column, or give --input-format text if each line is a "
      "prompt",
      name_, header.line);
}

// Files that were joined have a header again. Fails if it has the prompts or the ids elsewhere.
bool Table::repeats_header(const CsvRecord& record, const Line& last) const {
  const Header& header = *header_;
  if (record.cells == header.names) return header.names.size() > 1;
  for (const char separator : kCsvSeparators) {
    const bool is_own = separator == header.separator;
    CsvRecord other;
    if (!is_own) {
      if (record.lines > 1 || record.cells.size() > 1 || last.text.find(separator) == std::string::npos)
        continue;
      other.add(last.text, separator);
    }
    const std::vector<std::string>& cells = is_own ? record.cells : other.cells;
    const std::vector<std::size_t> prompts = columns_named(cells, prompt_column_);
    if (prompts.empty() || starts_like_sentence(cells)) continue;
    std::vector<std::size_t> ids = id_columns(cells);
    std::erase(ids, prompts[0]);
    const std::set<std::string> keys = keys_of(header.names);
    if (ids.empty() && (keys.size() == 1 || !std::ranges::includes(keys_of(cells), keys))) continue;
    if (is_own && prompts[0] == header.prompt && (ids.empty() ? !header.id : ids[0] == header.id))
      return true;
    fail("{}: line {} is a header with other columns than line {}; give the parts one header, or a job each",
         name_, record_line_, header.line);
  }
  return false;
}

void Table::count_tabs(const Line& line) {
  if (!record_.in_quotes) tabs_ = {};
  const auto count = static_cast<std::size_t>(std::ranges::count(line.text, '\t'));
  tabs_.count += count;
  if (line.is_blank) return;
  if (count < std::max<std::size_t>(header_->prompt, 1) || count >= header_->names.size())
    tabs_.lines_are_rows = false;
  if (record_.in_quotes && !line.text.starts_with('\t')) tabs_.are_indents = false;
}

void Table::name_columns(const std::vector<std::string>& names) {
  std::vector<std::string> all = names;
  all.resize(header_->names.size());
  column_names_ = distinct_names(all);
  is_named_.clear();
  std::ranges::transform(all, std::back_inserter(is_named_), is_filled);
}

// Spreadsheets pad a table with columns that have neither a name nor a value.
void Table::add_other_cells(std::vector<std::string>& cells, Cells& wanted) const {
  for (std::size_t i = 0; i < column_names_.size(); ++i) {
    if (i == header_->prompt || i == header_->id || !(is_named_[i] || is_filled(cells[i]))) continue;
    wanted.others.emplace_back(column_names_[i],
                               header_->is_padded ? trimmed(cells[i]) : std::move(cells[i]));
  }
}

std::optional<Row> Table::row_of(CsvRecord record, const Line& last) {
  const Header& header = *header_;
  std::vector<std::string>& cells = record.cells;
  if (record.stray_quote && record.lines > 1) {
    fail("{}: text follows the quote on line {} that closes a cell of line {}; {}", name_, last.number,
         record_line_, kQuoting);
  }
  // A file with tabs may have been written with no quoting, and then two quotes would join the rows between.
  if (tabs_.lines_are_rows && !tabs_.are_indents && tabs_.count >= header.names.size()) {
    fail(
        "{}: lines {} to {} could be one record or a row each; save the table with commas, or if they are "
        "rows, {}",
        name_, record_line_, last.number, kQuoting);
  }
  if (std::ranges::none_of(cells, is_filled)) return std::nullopt;
  if (repeats_header(record, last)) {
    name_columns(cells);
    return std::nullopt;
  }

  const std::size_t count = cells.size();
  cells.resize(std::max(count, header.names.size()));
  Cells wanted{.prompt = header.is_padded ? trimmed(cells[header.prompt]) : cells[header.prompt],
               .custom_id = header.id ? trimmed(cells[*header.id]) : ""};
  std::string text = wanted.prompt;
  if (header.id)
    text = *header.id < header.prompt ? wanted.custom_id + '\t' + text : text + '\t' + wanted.custom_id;
  // The bare number could be another row's id.
  if (header.id && wanted.custom_id.empty()) wanted.custom_id = fmt::format("row-{}", rows_ + 1);

  if (record.stray_quote) {
    wanted.fault = fmt::format("text follows a closing quote; {}", kQuoting);
  } else if (std::any_of(cells.begin() + std::ssize(header.names), cells.end(), is_filled)) {
    wanted.fault = fmt::format("it has {} cells and the header has {}; put a cell that holds {:?} in quotes",
                               count, header.names.size(), header.separator);
  } else if (!is_filled(wanted.prompt)) {
    wanted.fault = fmt::format("its cell in the column {} is empty", excerpt(header.names[header.prompt]));
  }
  if (last.may_be_cut && (count < header.names.size() || !wanted.fault.empty())) {
    fail("{}: it ends in the middle of the record at line {}", name_, record_line_);
  }
  try {
    require_utf8(text, "the text");
  } catch (const std::runtime_error&) {
    fail("{}: line {} is not UTF-8; save the table as UTF-8, which Excel calls \"CSV UTF-8\"", name_,
         record_line_);
  }
  if (!wanted.fault.empty()) wanted.fault = fmt::format("line {}: {}", record_line_, wanted.fault);
  add_other_cells(cells, wanted);
  return Row{.text = std::move(text), .cells = std::move(wanted), .may_be_cut = last.may_be_cut};
}

void Table::finish() const {
  if (!header_ && !likely_header_.empty()) refuse_header();
  if (record_.in_quotes) fail("{}: it ends within the quotes of a cell of line {}", name_, record_line_);
}

void Table::refuse_header() const {
  fail(
      "{}: the header {} has no column named {}; name the prompts' column with --prompt-column, or give "
      "--input-format text if each line is a prompt",
      name_, excerpt(likely_header_), excerpt(prompt_column_));
}

std::string Table::description() const {
  if (!header_) return {};
  return fmt::format("The table's header is line {}. Prompts are in the column {}, and ids {}", header_->line,
                     excerpt(header_->names[header_->prompt]),
                     header_->id ? "in " + excerpt(header_->names[*header_->id]) : "are the rows' numbers");
}

}  // namespace quire::batch
