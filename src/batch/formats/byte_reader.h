#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "base/sha256.h"

namespace quire::batch {

enum class Wait { kNo, kYes };

// Adds a regular file's bytes, from `offset` to its end.
Sha256& add_file(Sha256& hash, const Descriptor& file, std::int64_t offset = 0);

// Reads a file or a pipe chunk by chunk. A job may take days, so it also notices a file that changes
// meanwhile.
class ByteReader {
 public:
  // "-" is standard input.
  explicit ByteReader(const std::filesystem::path& path);

  // An empty chunk at the end. Nothing with Wait::kNo while a pipe has no bytes. Fails if a file has shrunk.
  std::optional<std::string> next(Wait wait);

  // At the end: whether the writer may have stopped short, as it fed a pipe or has added to the file.
  bool may_be_cut() const { return !opened_ || offset_ != opened_->st_size; }

  // At the end: fails if the file at the path holds anything but the bytes that were read.
  void check_unchanged();

  const Descriptor& file() const { return file_; }
  bool can_reopen() const { return is_named_ && opened_; }

 private:
  Descriptor file_;
  bool is_named_;
  std::optional<struct stat> opened_;  // Of a regular file.
  std::int64_t first_offset_ = 0;      // Standard input may start anywhere in one.
  std::int64_t offset_ = 0;
  Sha256 read_;
};

}  // namespace quire::batch
