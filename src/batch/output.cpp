#include "batch/output.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "batch/formats/byte_reader.h"

namespace quire::batch {
namespace {

// A killed process loses nothing that it has written. This is the work that a power loss may cost.
constexpr std::chrono::seconds kSyncInterval(5);

char byte_at(const Descriptor& file, std::int64_t offset) {
  char byte = 0;
  file.check(pread(file.number(), &byte, 1, offset) >= 0);
  return byte;
}

Descriptor open_output(const std::filesystem::path& path, BatchOutput::Existing existing) {
  // Before it is opened, as that waits for a named pipe's reader.
  if (existing == BatchOutput::Existing::kResume &&
      (path == "-" || (exists(path) && !is_regular_file(path)))) {
    fail("{}: --resume reads the output back, so it must be a regular file", path.string());
  }
  if (path == "-") return Descriptor::duplicate(STDOUT_FILENO, "standard output");
  return {path, O_WRONLY | O_CREAT | O_APPEND};
}

}  // namespace

BatchOutput::BatchOutput(const std::filesystem::path& path, Existing existing, const Descriptor& input)
    : file_(open_output(path, existing)) {
  const struct stat status = file_.status();
  if (!S_ISREG(status.st_mode)) return;
  if (const struct stat other = input.status();
      other.st_dev == status.st_dev && other.st_ino == status.st_ino) {
    fail("{}: the output is the input", file_.path().string());
  }
  if (path == "-") return;
  owns_file_ = true;
  // A file system without locks gives another error. There another job shows by the file's length.
  is_locked_ = flock(file_.number(), LOCK_EX | LOCK_NB) == 0;
  if (!is_locked_ && errno == EWOULDBLOCK) fail("{}: another job is writing to it", path.string());
  bytes_ = file_.status().st_size;
  if (bytes_ > 0 && existing == Existing::kRefuse) {
    fail("{}: the output exists; choose another, go on with --resume, or replace it with --overwrite",
         path.string());
  }
}

void BatchOutput::start(std::int64_t kept_bytes) {
  if (!owns_file_) return;
  check_length();
  bytes_ = kept_bytes;
  file_.check(ftruncate(file_.number(), bytes_) == 0);
  const Descriptor kept(file_.path(), O_RDONLY);
  add_file(content_, kept);
  if (bytes_ > 0 && byte_at(kept, bytes_ - 1) != '\n') append("\n");
  sync();  // Or a power loss could bring back what was cut, among new lines.
}

void BatchOutput::write(const Json& line) {
  append(to_text(line) + '\n');
  if (bytes_ - synced_bytes_ > kMaxUnsyncedBytes) sync();
}

void BatchOutput::append(std::string_view bytes) {
  if (owns_file_ && !is_locked_) check_length();
  try {
    file_.write_all(bytes);
  } catch (const std::runtime_error&) {
    if (owns_file_) file_.check(ftruncate(file_.number(), bytes_) == 0);
    throw;
  }
  bytes_ += std::ssize(bytes);
  if (owns_file_) content_.add(bytes);
}

void BatchOutput::check_length() const {
  std::error_code error;
  if (std::cmp_not_equal(file_size(file_.path(), error), bytes_)) refuse_change();
}

void BatchOutput::refuse_change() const {
  fail("{}: another job or program has changed, moved or removed it", file_.path().string());
}

void BatchOutput::finish() {
  sync();
  if (!owns_file_) return;
  if (Sha256 found; add_file(found, Descriptor(file_.path(), O_RDONLY)).finish() != content_.finish())
    refuse_change();
}

void BatchOutput::sync() {
  if (owns_file_) {
    file_.check(fdatasync(file_.number()) == 0);
    check_length();
  }
  synced_bytes_ = bytes_;
  synced_at_ = std::chrono::steady_clock::now();
}

void BatchOutput::sync_if_due() {
  if (bytes_ > synced_bytes_ && std::chrono::steady_clock::now() - synced_at_ >= kSyncInterval) sync();
}

}  // namespace quire::batch
