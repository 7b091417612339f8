#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "batch/formats/table.h"
#include "batch/options.h"
#include "batch/row.h"

namespace quire::batch {

// The limit on what BatchInput reads ahead and holds.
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

// The rows of a batch job, whether they are JSON requests, plain prompts or a table's records, and which
// repeat a custom_id.
class BatchInput {
 public:
  // With kAuto this may wait for the first few lines, and fails if their format is unclear.
  BatchInput(const std::filesystem::path& path, InputFormat format,
             std::optional<std::string> prompt_column = {});

  InputFormat format() const { return format_; }
  const Descriptor& file() const { return bytes_.file(); }
  const Table& table() const { return table_; }

  // Before any row is read.
  void read_as_text() { format_ = InputFormat::kText; }

  // Reads a file through, and so fails now if next() would. Nothing for a pipe.
  std::optional<std::int64_t> count_rows() const;

  // Before the first next(): waits for the rows up to `last_row`, shows each to `is_needed`, and returns how
  // many there were. A pipe cannot be read again, so next() may leave out those that are not needed.
  std::int64_t preview(std::int64_t last_row, const std::function<bool(const Row&)>& is_needed);

  // By default nothing comes back while a pipe has no whole row.
  std::optional<Row> next(Wait wait = Wait::kNo);
  bool ended() const { return held_rows_.empty() && ended_; }

  // At the end: fails unless the file still holds the rows that were read, and no others.
  void check_unchanged() { bytes_.check_unchanged(); }

 private:
  InputFormat detect_format();
  std::optional<Line> read_line(Wait wait);
  std::optional<Row> read_row(Wait wait);
  std::optional<Row> row_of(Line line) const;
  void mark_repeat(Row& row);

  ByteReader bytes_;
  LineReader lines_;
  std::optional<std::string> prompt_column_;
  std::deque<Line> held_lines_;  // Read to detect the format.
  InputFormat format_;
  Table table_;
  std::int64_t rows_ = 0;
  bool ended_ = false;
  std::deque<Row> held_rows_;  // Read by preview().
  IdSet ids_;
};

}  // namespace quire::batch
