#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "batch/formats/byte_reader.h"
#include "batch/formats/gzip.h"

namespace quire::batch {

inline constexpr std::size_t kMaxRowBytes = std::size_t{32} << 20;

// Without its line break and byte-order mark.
struct Line {
  std::string text;         // Cut one byte past the limit.
  std::int64_t number = 0;  // From 1, as an editor counts.
  std::int64_t offset = 0;  // In the file, once it is decompressed.
  bool is_blank = false;
  bool may_be_cut = false;  // It has no line break, and its writer may have stopped short.
};

// Splits bytes into lines, in bounded memory. LF, CRLF and CR all end one.
class LineReader {
 public:
  // kText may be gzipped, and is refused if it is binary.
  enum class Content { kText, kAnyBytes };

  LineReader(ByteReader& bytes, Content content, std::size_t max_line_bytes = kMaxRowBytes)
      : bytes_(&bytes), has_looked_(content == Content::kAnyBytes), max_line_bytes_(max_line_bytes) {}

  // Nothing at the end, or with Wait::kNo while a pipe has no whole line yet.
  std::optional<Line> next(Wait wait);
  bool ended() const { return ended_; }

 private:
  bool refill(Wait wait);
  std::optional<std::string> read_decoded(Wait wait);
  std::optional<std::string> read_head(Wait wait);
  Line finish_line();

  ByteReader* bytes_;
  bool has_looked_;  // At the first bytes, for what they are.
  std::size_t max_line_bytes_;
  std::optional<GzipDecoder> gzip_;
  std::string head_;
  std::string chunk_;
  std::int64_t chunk_offset_ = 0;
  std::size_t position_ = 0;  // In chunk_.
  bool follows_cr_ = false;
  Line line_{.number = 1};
  bool ended_ = false;
};

}  // namespace quire::batch
