#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/descriptor.h"

namespace quire::cli {

inline constexpr std::size_t kMaxRowBytes = std::size_t{32} << 20;

// A line that is not blank, without its line break and byte-order mark.
struct Row {
  std::int64_t number = 0;  // From 1.
  std::string text;         // Cut one byte past the limit.
  std::int64_t offset = 0;  // Of the line in its file.
  bool repeats_id = false;  // Set by BatchInput.

  bool too_long() const { return text.size() > kMaxRowBytes; }
};

// Reads a file or a pipe row by row, in bounded memory. LF, CRLF and CR all end a line.
class RowReader {
 public:
  enum class Wait { kNo, kYes };

  // "-" is standard input.
  explicit RowReader(const std::filesystem::path& path, std::size_t max_row_bytes = kMaxRowBytes);

  // Nothing at the end, or with Wait::kNo while a pipe has no whole row yet.
  std::optional<Row> next(Wait wait);
  bool ended() const { return ended_; }

  const Descriptor& file() const { return file_; }

 private:
  bool refill(Wait wait);
  std::optional<Row> finish_line();

  Descriptor file_;
  std::size_t max_row_bytes_;
  std::string chunk_;
  std::int64_t chunk_offset_ = 0;
  std::size_t position_ = 0;  // In chunk_.
  std::string line_;
  std::int64_t line_offset_ = 0;
  std::int64_t rows_ = 0;
  bool ended_ = false;
};

}  // namespace quire::cli
