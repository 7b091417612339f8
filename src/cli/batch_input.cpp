#include "cli/batch_input.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/sha256.h"
#include "cli/batch_row.h"

namespace quire::cli {
namespace {

// Several, so that a damaged first request does not turn the others into prompts.
constexpr std::size_t kRowsToDetectBy = 8;

bool is_request(const Row& row) {
  try {
    const auto object = parse_json_object<api::Json>(row.text);
    return std::ranges::any_of(std::array{"custom_id", "body", "messages", "prompt"},
                               [&](const char* key) { return object.contains(key); });
  } catch (const std::runtime_error&) {
    return false;
  }
}

// True of an object, a list of objects or strings, and their first lines when indented. Not of "{name} is".
bool starts_like_json(const Row& row) {
  const std::size_t content = row.text.find_first_not_of("[{ \t");
  return row.text.find_first_of("[{") < content && (content == std::string::npos || row.text[content] == '"');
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

BatchInput::BatchInput(const std::filesystem::path& path, InputFormat format)
    : reader_(path),
      is_file_(path != "-" && is_regular_file(path)),
      format_(format == InputFormat::kAuto ? detect_format() : format) {
  for (Row& row : ahead_) mark_repeat(row);
}

std::optional<std::int64_t> BatchInput::count_rows() const {
  if (!is_file_) return std::nullopt;
  std::int64_t rows = 0;
  for (RowReader counter(file().path()); counter.next(RowReader::Wait::kYes);) ++rows;
  return rows;
}

std::int64_t BatchInput::preview(std::int64_t last_row, const std::function<bool(const Row&)>& is_needed) {
  std::optional<BatchInput> again;
  if (is_file_) again.emplace(file().path(), format_);
  BatchInput& source = again ? *again : *this;

  std::vector<Row> held;
  std::size_t held_bytes = 0;
  std::int64_t rows = 0;
  for (; rows < last_row; ++rows) {
    std::optional<Row> row = source.next(RowReader::Wait::kYes);
    if (!row) break;
    if (!is_needed(*row) || is_file_) continue;
    held_bytes += sizeof(Row) + row->text.size();
    if (held_bytes > kMaxHeldBytes) {
      fail("{}: over {} MiB of unanswered rows come before the last answered one; give the input as a file",
           file().path().string(), kMaxHeldBytes >> 20);
    }
    held.push_back(std::move(*row));
  }
  ahead_.insert(ahead_.begin(), std::move_iterator(held.begin()), std::move_iterator(held.end()));
  return rows;
}

std::optional<Row> BatchInput::next(RowReader::Wait wait) {
  std::optional<Row> row;
  if (ahead_.empty()) {
    row = reader_.next(wait);
    if (row) mark_repeat(*row);
  } else {
    row = std::move(ahead_.front());
    ahead_.pop_front();
  }
  return row;
}

// Every row counts, answered or not and in any shard, so that the same rows are repeats in every run.
void BatchInput::mark_repeat(Row& row) {
  if (format_ != InputFormat::kJsonl) return;
  const std::optional<std::string> id = custom_id_of(row);
  row.repeats_id = id && !ids_.insert(*id);
}

InputFormat BatchInput::detect_format() {
  const std::filesystem::path& path = file().path();
  if (path.extension() == ".jsonl" || path.extension() == ".ndjson") return InputFormat::kJsonl;
  while (ahead_.size() < kRowsToDetectBy) {
    std::optional<Row> row = reader_.next(RowReader::Wait::kYes);
    if (!row) break;
    if (is_request(ahead_.emplace_back(std::move(*row)))) return InputFormat::kJsonl;
  }
  if (!ahead_.empty() && starts_like_json(ahead_.front())) {
    fail(
        "{}: the first row starts like JSON, but is not a request on one line; fix it, or say what the rows "
        "are with --input-format jsonl or text",
        path.string());
  }
  return InputFormat::kText;
}

}  // namespace quire::cli
