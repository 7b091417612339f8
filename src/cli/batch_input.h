#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "cli/options.h"
#include "cli/row_reader.h"

namespace quire::cli {

// The limit on the rows of a pipe that BatchInput::preview() holds.
inline constexpr std::size_t kMaxHeldBytes = std::size_t{256} << 20;

// A set of strings of any length, in little more than 8 bytes each. It goes by 76 bits of their digests,
// so among 100 million strings two are confused with a chance below 1e-7.
class IdSet {
 public:
  // Returns whether it is new.
  bool insert(std::string_view id);

 private:
  static constexpr int kBuckets = 1 << 12;

  std::vector<std::vector<std::uint64_t>> buckets_{kBuckets};  // Each is sorted.
};

// The rows of a batch job, whether they are JSON requests or plain prompts, and which repeat a custom_id.
class BatchInput {
 public:
  // With kAuto this waits for the first few rows, and fails if they could be either.
  BatchInput(const std::filesystem::path& path, InputFormat format);

  InputFormat format() const { return format_; }
  const Descriptor& file() const { return reader_.file(); }

  // Nothing for a pipe.
  std::optional<std::int64_t> count_rows() const;

  // Before the first next(): waits for the rows up to `last_row`, shows each to `is_needed`, and returns how
  // many there were. A pipe cannot be read again, so next() may leave out those that are not needed.
  std::int64_t preview(std::int64_t last_row, const std::function<bool(const Row&)>& is_needed);

  // By default nothing comes back while a pipe has no whole row.
  std::optional<Row> next(RowReader::Wait wait = RowReader::Wait::kNo);
  bool ended() const { return ahead_.empty() && reader_.ended(); }

 private:
  InputFormat detect_format();
  void mark_repeat(Row& row);

  RowReader reader_;
  bool is_file_;
  std::deque<Row> ahead_;  // Read early, and not yet handed out.
  InputFormat format_;
  IdSet ids_;
};

}  // namespace quire::cli
