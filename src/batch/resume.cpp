#include "batch/resume.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "batch/output.h"

namespace quire::batch {
namespace {

// An answer with many choices and their logprobs is far longer than its request.
constexpr std::size_t kMaxLineBytes = std::size_t{1} << 30;

// What a crash leaves of a line is its start. A power loss may add zeros, for blocks that were never written,
// and then the end of a later line.
bool is_remnant(std::string_view line) {
  const std::string_view start = line.substr(0, line.find('\0'));
  if (start.empty()) return line.ends_with('}') || line.ends_with('\0');
  if (start == line && nlohmann::json::accept(line)) return false;  // Whole, and another program's.
  return start.starts_with(kLineStart) || kLineStart.starts_with(start);
}

// Such as `seed was 1 and is 2`.
void add_differences(const Json& before, const Json& now, std::set<std::string>& differences) {
  const auto shown = [](const Json& settings, const std::string& key) {
    return settings.contains(key) ? settings[key].dump().substr(0, 200) : "unset";
  };
  for (const Json* settings : {&before, &now}) {
    for (const auto& [key, value] : settings->items()) {
      if (before.value(key, Json()) == now.value(key, Json())) continue;
      differences.insert(fmt::format("{:.80} was {} and is {}", key, shown(before, key), shown(now, key)));
    }
  }
}

}  // namespace

EarlierAnswers::EarlierAnswers(std::filesystem::path output, Shard shard)
    : path_(std::move(output)), shard_(shard), sound_bytes_(file_size(path_)) {
  const std::int64_t file_bytes = sound_bytes_;
  const auto refuse = [&](std::int64_t line_number) {
    fail("{}: line {} is not an answer of quire batch; if it is a damaged one, delete it and resume again",
         path_.string(), line_number);
  };
  std::int64_t first_damaged = 0;
  bool has_zeros = false;
  ByteReader bytes(path_);
  LineReader lines(bytes, LineReader::Content::kAnyBytes, kMaxLineBytes);
  while (const std::optional<Line> line = lines.next(Wait::kYes)) {
    if (line->is_blank) continue;
    if (first_damaged > 0) {
      // Only a power loss leaves lines after the damage. They are few, and are answered again.
      if (!has_zeros || file_bytes - line->offset > kMaxUnsyncedBytes) refuse(first_damaged);
      if (!read_output_line(line->text) && !is_remnant(line->text)) refuse(line->number);
    } else if (const std::optional<WrittenLine> written = read_output_line(line->text)) {
      add(*written);
      last_line_ = *written;
      last_line_offset_ = line->offset;
    } else {
      has_zeros = line->text.find('\0') != std::string::npos;
      const bool is_ours = is_remnant(line->text) || (line->text.starts_with('\0') && last_row_ > 0);
      if (!is_ours) refuse(line->number);
      first_damaged = line->number;
      sound_bytes_ = line->offset;
    }
  }
}

void EarlierAnswers::add(const WrittenLine& line) {
  if (!shard_.holds(line.row_number)) {
    fail("{}: it answers row {}, which is not in shard {}/{}; each shard needs an output of its own",
         path_.string(), line.row_number, shard_.index, shard_.count);
  }
  Mark& mark = mark_for(line.row_number);
  if (mark != 0)
    fail("{}: it answers row {} twice, so it is not one job's output", path_.string(), line.row_number);
  mark = mark_of(line.text_digest, line.repeats_id);
  last_row_ = std::max(last_row_, line.row_number);
  ++(line.failed ? failed_ : answered_);
  settings_.insert(line.settings);
}

EarlierAnswers::Mark EarlierAnswers::mark_of(std::uint64_t text_digest, bool repeats_id) {
  return static_cast<Mark>(text_digest << 2) | (repeats_id ? 2 : 1);
}

EarlierAnswers::Mark EarlierAnswers::mark_at(std::int64_t row_number) const {
  const std::int64_t place = shard_.place_of(row_number);
  const auto block = marks_.find(place / kBlockRows);
  return block == marks_.end() ? 0 : block->second[place % kBlockRows];
}

EarlierAnswers::Mark& EarlierAnswers::mark_for(std::int64_t row_number) {
  const std::int64_t place = shard_.place_of(row_number);
  return marks_[place / kBlockRows][place % kBlockRows];
}

bool EarlierAnswers::are_of_lines() const {
  return last_row_ > 0 && std::ranges::none_of(settings_, [](const std::string& settings) {
           return Json::parse(settings)["input_format"] == name_of(InputFormat::kTable);
         });
}

// Returns whether there was one.
bool EarlierAnswers::drop_answer_to_start_of(const Row& row) {
  if (row.number != last_line_.row_number || !last_line_.unterminated_bytes) return false;
  const std::string_view start = std::string_view(row.text).substr(0, *last_line_.unterminated_bytes);
  if (start.size() == row.text.size() || digest_of(start) != last_line_.text_digest) return false;
  spdlog::info("Row {} had been cut short, and is answered again", row.number);
  mark_for(row.number) = 0;
  --(last_line_.failed ? failed_ : answered_);
  sound_bytes_ = last_line_offset_;
  return true;
}

void EarlierAnswers::check_input(BatchInput& input) {
  const std::string name = input.file().path().string();
  const std::int64_t rows = input.preview(last_row_, [&](const Row& row) {
    if (!shard_.holds(row.number)) return false;
    const Mark mark = mark_at(row.number);
    if (mark == 0 || drop_answer_to_start_of(row)) return true;
    if (mark == mark_of(digest_of(row.text), row.repeats_id)) return false;
    fail("{}: it belongs to another input: row {} of {} {}", path_.string(), row.number, name,
         mark == mark_of(digest_of(row.text), !row.repeats_id)
             ? "was answered when other rows had other custom_ids, or with another --input-format"
             : "is not the one that it answers");
  });
  if (rows < last_row_) {
    fail("{}: it belongs to another input: it answers row {}, but {} has only {}", path_.string(), last_row_,
         name, rows);
  }
}

void EarlierAnswers::check_settings(const Json& settings, bool force) const {
  std::set<std::string> differences;
  for (const std::string& earlier : settings_) add_differences(Json::parse(earlier), settings, differences);
  if (differences.empty()) return;
  const std::string cause = fmt::format("{}: its answers were made with other settings: {:.1000}",
                                        path_.string(), fmt::to_string(fmt::join(differences, ", ")));
  if (!force) fail("{}. Restore them, or keep those answers all the same with --force-resume", cause);
  spdlog::warn("{}", cause);
}

}  // namespace quire::batch
