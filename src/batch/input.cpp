#include "batch/input.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/sha256.h"
#include "batch/formats/detect.h"
#include "batch/row_parser.h"

namespace quire::batch {
namespace {

// Several, so that a damaged first request or a table's title does not turn the other rows into prompts.
constexpr int kLinesToDetectBy = 8;

bool is_request(const std::string& line) {
  constexpr std::array kKeys = {"custom_id", "body",    "messages", "prompt", "input",
                                "documents", "queries", "text_1",   "data_1"};
  try {
    const auto object = parse_json_object<Json>(line);
    return std::ranges::any_of(kKeys, [&](const char* key) { return object.contains(key); });
  } catch (const std::runtime_error&) {
    return false;
  }
}

// True of an object, a list of objects or strings, and their first lines when indented. Not of "{name} is".
bool starts_like_json(const std::string& line) {
  const std::size_t content = line.find_first_not_of("[{ \t");
  return line.find_first_of("[{") < content && (content == std::string::npos || line[content] == '"');
}

InputFormat format_by_name(const std::filesystem::path& path) {
  std::string name = path.filename();
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name.ends_with(".gz")) name.erase(name.rfind('.'));
  if (name.ends_with(".jsonl") || name.ends_with(".ndjson")) return InputFormat::kJsonl;
  return name.ends_with(".csv") || name.ends_with(".tsv") ? InputFormat::kTable : InputFormat::kAuto;
}

}  // namespace

bool IdSet::insert(std::string_view id) {
  std::array<std::uint64_t, 2> words{};
  std::memcpy(words.data(), Sha256().add(id).finish().data(), sizeof words);
  std::vector<std::uint64_t>& bucket = buckets_[words[0] % kBuckets];
  // All buckets fill at one pace, so doubling them would double the whole.
  if (bucket.size() == bucket.capacity()) bucket.reserve(bucket.size() + bucket.size() / 8 + 2);
  const auto place = std::ranges::lower_bound(bucket, words[1]);
  if (place != bucket.end() && *place == words[1]) return false;
  bucket.insert(place, words[1]);
  return true;
}

BatchInput::BatchInput(const std::filesystem::path& path, InputFormat format,
                       std::optional<std::string> prompt_column)
    : bytes_(path),
      lines_(bytes_, LineReader::Content::kText),
      prompt_column_(std::move(prompt_column)),
      format_(format == InputFormat::kAuto ? detect_format() : format),
      table_(file().path(), prompt_column_) {
  if (prompt_column_ && format_ != InputFormat::kTable) {
    fail("{}: --prompt-column is for CSV and TSV, and this is read as {}", file().path().string(),
         name_of(format_));
  }
}

std::optional<std::int64_t> BatchInput::count_rows() const {
  if (!bytes_.can_reopen()) return std::nullopt;
  std::int64_t rows = 0;
  for (BatchInput counter(file().path(), format_, prompt_column_); counter.read_row(Wait::kYes);) ++rows;
  return rows;
}

std::int64_t BatchInput::preview(std::int64_t last_row, const std::function<bool(const Row&)>& is_needed) {
  std::optional<BatchInput> again;
  if (bytes_.can_reopen()) again.emplace(file().path(), format_, prompt_column_);
  BatchInput& source = again ? *again : *this;

  std::deque<Row> held;
  std::size_t held_bytes = 0;
  std::int64_t rows = 0;
  for (; rows < last_row; ++rows) {
    std::optional<Row> row = source.next(Wait::kYes);
    if (!row) break;
    if (!is_needed(*row) || again) continue;
    held_bytes += sizeof(Row) + row->text.size() * (row->cells ? 2 : 1);
    if (row->cells) {
      for (const auto& other : row->cells->others)
        held_bytes += sizeof other + other.first.size() + other.second.size();
    }
    if (held_bytes > kMaxHeldBytes) {
      fail("{}: over {} MiB of unanswered rows come before the last answered one; give the input as a file",
           file().path().string(), kMaxHeldBytes >> 20);
    }
    held.push_back(std::move(*row));
  }
  held_rows_ = std::move(held);
  return rows;
}

std::optional<Row> BatchInput::next(Wait wait) {
  std::optional<Row> row;
  if (held_rows_.empty()) {
    row = read_row(wait);
    if (row) mark_repeat(*row);
  } else {
    row = std::move(held_rows_.front());
    held_rows_.pop_front();
  }
  return row;
}

std::optional<Row> BatchInput::read_row(Wait wait) {
  while (std::optional<Line> line = read_line(wait)) {
    std::optional<Row> row = format_ == InputFormat::kTable ? table_.add(*line) : row_of(std::move(*line));
    if (!row) continue;
    row->number = ++rows_;
    return row;
  }
  ended_ = lines_.ended();
  if (ended_) table_.finish();
  return std::nullopt;
}

std::optional<Line> BatchInput::read_line(Wait wait) {
  if (held_lines_.empty()) return lines_.next(wait);
  Line line = std::move(held_lines_.front());
  held_lines_.pop_front();
  return line;
}

// Unlike a prompt, JSON shows whether it is whole.
std::optional<Row> BatchInput::row_of(Line line) const {
  if (line.is_blank) return std::nullopt;
  if (format_ == InputFormat::kText) return Row{.text = std::move(line.text), .may_be_cut = line.may_be_cut};
  if (line.may_be_cut && !nlohmann::json::accept(line.text)) {
    fail("{}: it ends in the middle of row {}, which gets no line", file().path().string(), rows_ + 1);
  }
  return Row{.text = std::move(line.text)};
}

// Every row counts, answered or not and in any shard, so that the same rows are repeats in every run.
void BatchInput::mark_repeat(Row& row) {
  if (format_ == InputFormat::kText) return;
  const std::optional<std::string> id = custom_id_of(row);
  row.repeats_id = id && !ids_.insert(*id);
}

InputFormat BatchInput::detect_format() {
  if (const InputFormat named = format_by_name(file().path()); named != InputFormat::kAuto) return named;
  if (prompt_column_) return InputFormat::kTable;
  int filled = 0;
  bool may_be_json = false;
  for (std::size_t held_bytes = 0; filled < kLinesToDetectBy && held_bytes <= kMaxHeldBytes;) {
    std::optional<Line> next = lines_.next(Wait::kYes);
    if (!next) break;
    const Line& line = held_lines_.emplace_back(std::move(*next));
    held_bytes += sizeof(Line) + line.text.size();
    if (line.is_blank) continue;
    if (++filled == 1) may_be_json = starts_like_json(line.text);
    if (is_request(line.text)) return InputFormat::kJsonl;
    if (filled == 1 && !may_be_json && is_plain_header(line.text)) return InputFormat::kTable;
  }
  if (may_be_json) {
    fail(
        "{}: the first row starts like JSON, but is not a request on one line; fix it, or say what the rows "
        "are with --input-format jsonl or text",
        file().path().string());
  }
  // A table without a column of prompts is refused as it is read, so a job that began with lines can go on.
  return starts_like_table(held_lines_, file().path()) ? InputFormat::kTable : InputFormat::kText;
}

}  // namespace quire::batch
