#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "batch/input.h"
#include "batch/output_line.h"

namespace quire::batch {

// What earlier runs of a job have left in its output, in four bytes a row. It changes no file.
class EarlierAnswers {
 public:
  // None.
  explicit EarlierAnswers(Shard shard) : shard_(shard) {}

  // Fails unless each line answers another row of `shard`, but for a damaged end.
  EarlierAnswers(std::filesystem::path output, Shard shard);

  // Fails unless the answered rows are in `input`, with the same numbers and text. If the last line
  // answers only the start of its row, which a pipe had cut short, that line counts as damage from here on.
  void check_input(BatchInput& input);

  // Whether there are answers, and none is to a table's record.
  bool are_of_lines() const;

  // Fails unless the answers were made with `settings`. With `force` it only warns.
  void check_settings(const Json& settings, bool force) const;

  // Whether the row is the shard's, and has no line yet.
  bool lacks(std::int64_t row_number) const { return shard_.holds(row_number) && mark_at(row_number) == 0; }

  std::int64_t answered() const { return answered_; }
  std::int64_t failed() const { return failed_; }
  std::int64_t sound_bytes() const { return sound_bytes_; }  // Those before the damage, or all.

 private:
  // Stands for a row's text and whether it repeats a custom_id. 0 is for a row without a line.
  using Mark = std::uint32_t;
  static constexpr int kBlockRows = 256;

  static Mark mark_of(std::uint64_t text_digest, bool repeats_id);
  Mark mark_at(std::int64_t row_number) const;
  Mark& mark_for(std::int64_t row_number);
  void add(const WrittenLine& line);
  bool drop_answer_to_start_of(const Row& row);

  std::filesystem::path path_;
  Shard shard_;
  // In blocks, so that a wild row number costs no more than another.
  std::map<std::int64_t, std::array<Mark, kBlockRows>> marks_;
  std::int64_t last_row_ = 0;
  std::int64_t answered_ = 0;
  std::int64_t failed_ = 0;
  std::int64_t sound_bytes_ = 0;
  WrittenLine last_line_;
  std::int64_t last_line_offset_ = 0;
  std::set<std::string> settings_;  // As JSON.
};

}  // namespace quire::batch
