#include "hub/blob.h"

#include <openssl/evp.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <memory>
#include <vector>

#include "base/sha256.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSha1Digits = 40;
constexpr std::size_t kSha256Digits = 64;

std::int64_t size_of(const Descriptor& file) { return file.status().st_size; }

std::string hex_digest(const EVP_MD* algorithm, std::string_view prefix, const Descriptor& file) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || !EVP_DigestInit_ex2(context.get(), algorithm, nullptr)) {
    fail("OpenSSL could not start {}", EVP_MD_get0_name(algorithm));
  }
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  std::vector<char> piece(1 << 18);
  off_t offset = 0;
  while (const ssize_t count = pread(file.number(), piece.data(), piece.size(), offset)) {
    file.check(count > 0);
    EVP_DigestUpdate(context.get(), piece.data(), count);
    offset += count;
  }
  std::array<std::uint8_t, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &length);
  return to_hex(std::span(digest).first(length));
}

// The hub's ETag is the SHA-256 of a large file, and git's SHA-1 object id for any other. A mirror's may be
// neither.
bool matches(const Descriptor& file, const RemoteFile& remote) {
  const std::int64_t bytes = size_of(file);
  if (remote.bytes && bytes != *remote.bytes) return false;
  if (remote.etag.size() == kSha256Digits) return hex_digest(EVP_sha256(), "", file) == remote.etag;
  if (remote.etag.size() != kSha1Digits) return true;
  return hex_digest(EVP_sha1(), fmt::format("blob {}", bytes) + '\0', file) == remote.etag;
}

fs::path partial_path(const fs::path& blob) { return blob.string() + ".incomplete"; }

}  // namespace

FileLock::FileLock(const fs::path& path, const std::string& what) {
  fs::create_directories(path.parent_path());
  do {
    const Descriptor& file = file_.emplace(path, O_RDWR | O_CREAT);
    if (flock(file.number(), LOCK_EX | LOCK_NB) == 0) continue;
    if (errno == ENOSYS || errno == ENOLCK) return;  // The file system has no locks.
    spdlog::info("Waiting for another process that is downloading {}", what);
    file.check(flock(file.number(), LOCK_EX) == 0);
  } while (file_->status().st_nlink == 0);  // Some versions of Python's filelock delete it as they let go.
}

std::int64_t partial_bytes(const fs::path& blob) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(partial_path(blob), error);
  return error ? 0 : bytes;
}

void download_blob(const HubClient& hub, const RemoteFile& remote, const fs::path& blob,
                   const std::function<void(std::int64_t)>& advance, const std::stop_token& stop) {
  fs::create_directories(blob.parent_path());
  // Without a size there is no telling what is left to ask for.
  const Descriptor file(partial_path(blob), O_RDWR | O_CREAT | (remote.bytes ? 0 : O_TRUNC));
  std::int64_t held = size_of(file);
  const bool resumed = held > 0;
  // Each byte goes to its own offset, so even where locks do not work, as on some network file systems, two
  // writers do each other no harm.
  const PieceSink write = [&](std::int64_t offset, std::string_view piece) {
    file.check(lseek(file.number(), offset, SEEK_SET) == offset);
    file.write_all(piece);
    const std::int64_t gain = std::max<std::int64_t>(0, offset + std::ssize(piece) - held);
    held += gain;
    advance(gain);
  };
  hub.download(remote, held, write, stop);
  if (!matches(file, remote)) {
    fs::remove(file.path());
    if (!resumed) fail("the download of {} does not match the hub's checksum, {}", remote.name, remote.etag);
    spdlog::warn("The part of {} that was downloaded before is damaged: starting again", remote.name);
    return download_blob(hub, remote, blob, advance, stop);
  }
  file.check(fsync(file.number()) == 0);
  file.check(rename(file.path().c_str(), blob.c_str()) == 0 || (errno == ENOENT && exists(blob)));
}

}  // namespace quire
