#include "batch/formats/byte_reader.h"

#include <poll.h>

#include <algorithm>
#include <tuple>

namespace quire::batch {
namespace {

constexpr std::size_t kChunkBytes = 1 << 16;

auto version_of(const struct stat& status) {
  return std::tuple(status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                    status.st_ctim.tv_nsec);
}

}  // namespace

Sha256& add_file(Sha256& hash, const Descriptor& file, std::int64_t offset) {
  std::string chunk(kChunkBytes, '\0');
  while (const ssize_t count = pread(file.number(), chunk.data(), chunk.size(), offset)) {
    file.check(count > 0);
    hash.add(std::string_view(chunk).substr(0, count));
    offset += count;
  }
  return hash;
}

ByteReader::ByteReader(const std::filesystem::path& path)
    : file_(path == "-" ? Descriptor::duplicate(STDIN_FILENO, "standard input") : Descriptor(path, O_RDONLY)),
      is_named_(path != "-") {
  if (const struct stat status = file_.status(); S_ISREG(status.st_mode)) {
    opened_ = status;
    offset_ = first_offset_ = lseek(file_.number(), 0, SEEK_CUR);
  }
}

std::optional<std::string> ByteReader::next(Wait wait) {
  pollfd request{.fd = file_.number(), .events = POLLIN};
  if (poll(&request, 1, wait == Wait::kYes ? -1 : 0) <= 0 && wait == Wait::kNo) return std::nullopt;
  std::string chunk(kChunkBytes, '\0');
  const ssize_t count = read(file_.number(), chunk.data(), chunk.size());
  file_.check(count >= 0);
  chunk.resize(count);
  if (!opened_) return chunk;

  offset_ += count;
  read_.add(chunk);
  // An end that comes early must not be taken for the end of a row.
  if (count == 0 && offset_ < opened_->st_size)
    fail("{}: it was cut short while it was read", file_.path().string());
  return chunk;
}

// Only a file that has been touched is read again. One that was removed has lost no row.
void ByteReader::check_unchanged() {
  if (!opened_) return;
  std::optional<Descriptor> named;
  if (is_named_ && exists(file_.path())) named.emplace(file_.path(), O_RDONLY | O_NONBLOCK);
  const Descriptor& present = named ? *named : file_;
  if (version_of(present.status()) == version_of(*opened_)) return;
  if (Sha256 hash; add_file(hash, present, first_offset_).finish() == read_.finish()) return;
  fail("{}: it changed while it was read, so some of its rows may have no line", file_.path().string());
}

}  // namespace quire::batch
