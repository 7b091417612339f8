#include "batch/formats/line_reader.h"

#include <algorithm>
#include <utility>

#include "batch/formats/binary_formats.h"
#include "text/utf8.h"

namespace quire::batch {

std::optional<Line> LineReader::next(Wait wait) {
  while (!ended_) {
    if (position_ == chunk_.size() && !refill(wait)) return std::nullopt;
    if (ended_) {
      if (line_.text.empty()) break;
      line_.may_be_cut = bytes_->may_be_cut() && !gzip_;
      return finish_line();
    }
    if (std::exchange(follows_cr_, false) && chunk_[position_] == '\n') {
      ++position_;
      ++line_.offset;
    }
    const auto start = chunk_.begin() + position_;
    const std::size_t length =
        std::find_if(start, chunk_.end(), [](char c) { return c == '\n' || c == '\r'; }) - start;
    line_.text.append(chunk_, position_, std::min(length, max_line_bytes_ + 1 - line_.text.size()));
    position_ += length;
    if (position_ == chunk_.size()) continue;
    follows_cr_ = chunk_[position_++] == '\r';
    return finish_line();
  }
  return std::nullopt;
}

// Returns false if that would mean waiting. At the end of the file the chunk is empty.
bool LineReader::refill(Wait wait) {
  std::optional<std::string> chunk = has_looked_ ? read_decoded(wait) : read_head(wait);
  if (!chunk) return false;
  chunk_offset_ += std::ssize(chunk_);
  chunk_ = std::move(*chunk);
  position_ = 0;
  ended_ = chunk_.empty();
  return true;
}

std::optional<std::string> LineReader::read_decoded(Wait wait) {
  if (!gzip_) return bytes_->next(wait);
  for (;;) {
    if (std::string chunk = gzip_->take(); !chunk.empty()) return chunk;
    std::optional<std::string> compressed = bytes_->next(wait);
    if (!compressed) return std::nullopt;
    gzip_->give(*compressed);
    if (compressed->empty()) return compressed;
  }
}

// A pipe may bring its first bytes one by one, and may send no more until its first line is answered.
std::optional<std::string> LineReader::read_head(Wait wait) {
  const std::string name = bytes_->file().path().string();
  while (head_.size() < kBytesToTellText && head_.find_first_of("\r\n") == std::string::npos) {
    const std::optional<std::string> chunk = read_decoded(wait);
    if (!chunk) return std::nullopt;
    if (chunk->empty()) break;
    head_ += *chunk;
    if (!gzip_ && head_.starts_with(kGzipMagic)) gzip_.emplace(name).give(std::exchange(head_, {}));
  }
  require_text(head_, name);
  has_looked_ = true;
  return std::exchange(head_, {});
}

Line LineReader::finish_line() {
  const std::int64_t offset = chunk_offset_ + static_cast<std::int64_t>(position_);
  Line line = std::exchange(line_, Line{.number = line_.number + 1, .offset = offset});
  if (line.text.size() > max_line_bytes_) return line;
  // Files that were joined have a mark on later lines too.
  if (line.text.starts_with(kByteOrderMark)) line.text.erase(0, kByteOrderMark.size());
  line.is_blank = line.text.find_first_not_of(" \t") == std::string::npos;
  return line;
}

}  // namespace quire::batch
