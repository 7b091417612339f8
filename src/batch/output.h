#pragma once

#include <chrono>
#include <filesystem>

#include "base/descriptor.h"
#include "base/json.h"
#include "base/sha256.h"

namespace quire::batch {

// A power loss can damage no more than these last bytes of an output, and one line.
inline constexpr std::int64_t kMaxUnsyncedBytes = std::int64_t{16} << 20;

// The output of a batch job. A file holds whole lines only, even after a failed write.
class BatchOutput {
 public:
  // What is to become of a file that holds something.
  enum class Existing { kRefuse, kOverwrite, kResume };

  // "-" is standard output. Fails if the file is the input, or is being written by another job. It destroys
  // nothing: that waits for start().
  BatchOutput(const std::filesystem::path& path, Existing existing, const Descriptor& input);

  bool is_resumable() const { return owns_file_; }

  // Cuts the file after `kept_bytes`, and ends their last line.
  void start(std::int64_t kept_bytes);
  void write(const Json& line);

  // These put the lines on the disk. Some file systems report only then that it is full. They fail if
  // something else has removed the file or changed its length.
  void sync();
  void sync_if_due();

  // Syncs, and fails unless the file at the path holds exactly what was kept and written.
  void finish();

 private:
  void append(std::string_view bytes);
  void check_length() const;
  [[noreturn]] void refuse_change() const;

  Descriptor file_;
  bool owns_file_ = false;  // A regular file that was named, not a pipe, a device or standard output.
  bool is_locked_ = false;
  std::int64_t bytes_ = 0;  // That the file should hold.
  Sha256 content_;          // Of those.
  std::int64_t synced_bytes_ = 0;
  std::chrono::steady_clock::time_point synced_at_;
};

}  // namespace quire::batch
