#include "cli/row_reader.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "text/utf8.h"

namespace quire::cli {
namespace {

constexpr std::size_t kChunkBytes = 1 << 16;

}  // namespace

RowReader::RowReader(const std::filesystem::path& path, std::size_t max_row_bytes)
    : file_(path == "-" ? Descriptor::duplicate(STDIN_FILENO, "standard input") : Descriptor(path, O_RDONLY)),
      max_row_bytes_(max_row_bytes) {}

std::optional<Row> RowReader::next(Wait wait) {
  while (!ended_) {
    if (position_ == chunk_.size() && !refill(wait)) return std::nullopt;
    const auto start = chunk_.begin() + position_;
    const std::size_t length =
        std::find_if(start, chunk_.end(), [](char c) { return c == '\n' || c == '\r'; }) - start;
    line_.append(chunk_, position_, std::min(length, max_row_bytes_ + 1 - line_.size()));
    position_ += length;
    if (position_ == chunk_.size() && !ended_) continue;
    ++position_;
    if (auto row = finish_line()) return row;
  }
  return std::nullopt;
}

// Returns false if that would mean waiting. At the end of the file the chunk is empty.
bool RowReader::refill(Wait wait) {
  pollfd request{.fd = file_.number(), .events = POLLIN};
  if (poll(&request, 1, wait == Wait::kYes ? -1 : 0) <= 0 && wait == Wait::kNo) return false;
  chunk_offset_ += std::ssize(chunk_);
  chunk_.resize(kChunkBytes);
  const ssize_t count = read(file_.number(), chunk_.data(), chunk_.size());
  file_.check(count >= 0);
  chunk_.resize(count);
  position_ = 0;
  ended_ = count == 0;
  return true;
}

std::optional<Row> RowReader::finish_line() {
  Row row{.text = std::exchange(line_, {}), .offset = std::exchange(line_offset_, chunk_offset_ + position_)};
  if (rows_ == 0 && (row.text.starts_with("\xFF\xFE") || row.text.starts_with("\xFE\xFF"))) {
    fail("{}: the text is UTF-16; save it as UTF-8", file_.path().string());
  }
  if (row.text.size() <= max_row_bytes_) {
    // Files that were joined have a mark on later lines too.
    if (row.text.starts_with(kByteOrderMark)) row.text.erase(0, kByteOrderMark.size());
    if (row.text.find_first_not_of(" \t") == std::string::npos) return std::nullopt;
  }
  row.number = ++rows_;
  return row;
}

}  // namespace quire::cli
