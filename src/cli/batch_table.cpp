#include "cli/batch_table.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

constexpr int kMaxTitleLines = 20;
constexpr const char* kPromptColumn = "prompt";
constexpr const char* kQuoting = "put the whole cell in quotes, and double those within it";

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

// "Custom ID " is "custom_id".
std::string column_key(std::string_view name) {
  std::string key = trimmed(replace_all(name, "\u00A0", " "));
  for (char& c : key)
    c = c == ' ' || c == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return key;
}

// Those that are spelled exactly so, or else those that are spelled alike.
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

bool is_filled(const std::string& cell) { return cell.find_first_not_of(" \t\n") != std::string::npos; }

bool names_id_and_more(const std::vector<std::string>& cells) {
  return !id_columns(cells).empty() && std::ranges::count_if(cells, is_filled) > 1;
}

}  // namespace

// "Be clear, prompt, and kind" is a prompt, so a name beside a space counts only with an id.
bool looks_like_header(const std::string& line, bool is_first) {
  return std::ranges::any_of(kCsvSeparators, [&](char separator) {
    CsvRecord record;
    record.add(line, separator);
    const std::vector<std::string>& cells = record.cells;
    const std::vector<std::size_t> prompts = columns_named(cells, kPromptColumn);
    const bool is_tight =
        std::ranges::none_of(cells, [](const std::string& cell) { return cell.starts_with(' '); });
    if (prompts.empty()) return is_first && is_tight && names_id_and_more(cells);
    return cells.size() == 1 ? is_first : is_tight || names_id_and_more(cells);
  });
}

Table::Table(std::string name, const std::optional<std::string>& prompt_column)
    : name_(std::move(name)), prompt_column_(prompt_column.value_or(kPromptColumn)) {}

std::optional<Row> Table::add(const Line& line) {
  if (!record_.in_quotes) record_line_ = line.number;
  if (record_.bytes + line.text.size() > kMaxRowBytes) {
    fail("{}: the record at line {} is longer than the limit of {} MiB", name_, record_line_,
         kMaxRowBytes >> 20);
  }
  if (!header_ || (may_be_title_ && !record_.in_quotes)) {
    if (seek_header(line) || !header_) return std::nullopt;
  }
  record_.add(line.text, header_->separator);
  if (record_.in_quotes) return std::nullopt;
  std::optional<Row> row = row_of(std::exchange(record_, {}), line);
  if (row) may_be_title_ = false;
  return row;
}

// Returns whether the line ends a header. The separator is the one that gives it the most columns.
bool Table::seek_header(const Line& line) {
  if (line.is_blank) return false;
  std::optional<Header> best;
  bool names_id = false;
  bool has_cells = true;
  for (std::size_t i = 0; i < kCsvSeparators.size(); ++i) {
    candidates_[i].add(line.text, kCsvSeparators[i]);
    if (candidates_[i].in_quotes) continue;
    const CsvRecord record = std::exchange(candidates_[i], {});
    names_id = names_id || names_id_and_more(record.cells);
    has_cells = has_cells && std::ranges::any_of(record.cells, is_filled);
    std::optional<Header> header = header_of(record, kCsvSeparators[i], line);
    if (header && (!best || header->names.size() > best->names.size())) best = std::move(header);
  }
  const bool is_one_word = best && std::ranges::count_if(best->names, is_filled) == 1;
  if (header_ && (!best || is_one_word || !looks_like_header(line.text, /*is_first=*/false))) return false;
  if (best) {
    header_ = std::move(best);
    may_be_title_ = is_one_word;
    return true;
  }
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

std::optional<Row> Table::row_of(CsvRecord record, const Line& last) const {
  const Header& header = *header_;
  std::vector<std::string>& cells = record.cells;
  if (record.stray_quote && record.lines > 1) {
    fail("{}: text follows the quote on line {} that closes a cell of line {}; {}", name_, last.number,
         record_line_, kQuoting);
  }
  // Files that were joined have the header again.
  if (std::ranges::none_of(cells, is_filled) || (cells == header.names && cells.size() > 1))
    return std::nullopt;

  const std::size_t count = cells.size();
  cells.resize(std::max(count, header.names.size()));
  Cells wanted{.prompt = header.is_padded ? trimmed(cells[header.prompt]) : cells[header.prompt],
               .custom_id = header.id ? trimmed(cells[*header.id]) : ""};
  std::string text = wanted.prompt;
  if (header.id)
    text = *header.id < header.prompt ? wanted.custom_id + '\t' + text : text + '\t' + wanted.custom_id;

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

}  // namespace quire::cli
