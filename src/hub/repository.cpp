// The hub cache is shared with huggingface_hub, which lays a model out under models--OWNER--NAME as
//   blobs/ETAG              a file's bytes
//   snapshots/COMMIT/FILE   a link to its blob
//   .no_exist/COMMIT/FILE   empty: the commit has no such file
//   refs/REVISION           the commit that a branch or tag was last seen at
// and locks .locks/models--OWNER--NAME/ETAG.lock while it writes a blob.
#include "hub/repository.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/files.h"
#include "hub/blob.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

fs::path hub_home() { return environment_path("HF_HOME", cache_home() / "huggingface"); }

std::string without_spaces(std::string text) {
  std::erase_if(text, [](unsigned char c) { return c <= ' '; });
  return text;
}

// `hf auth login` leaves its token in a file.
std::string hub_token() {
  std::string token = environment("HF_TOKEN");
  const fs::path file = environment_path("HF_TOKEN_PATH", hub_home() / "token");
  if (token.empty() && access(file.c_str(), R_OK) == 0) token = read_file(file);
  return without_spaces(token);
}

}  // namespace

bool is_offline() {
  const std::string value = environment("HF_HUB_OFFLINE");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

Repository::Repository(std::string name, std::string revision)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      hub_(environment("HF_ENDPOINT", "https://huggingface.co"), hub_token(), name_) {
  std::string folder = "models--" + name_;
  if (const auto slash = folder.find('/'); slash != std::string::npos) folder.replace(slash, 1, "--");
  const fs::path cache = environment_path("HF_HUB_CACHE", hub_home() / "hub");
  root_ = cache / folder;
  locks_ = cache / ".locks" / folder;
  go_to_cached_commit();
}

// A revision without a ref is a commit itself, or else names no snapshot.
std::string Repository::cached_commit() const {
  return fs::is_regular_file(ref()) ? without_spaces(read_file(ref())) : revision_;
}

bool Repository::is_settled(const std::string& file) const {
  return has(file) || fs::exists(no_exist_marker(file));
}

void Repository::remember_commit() const {
  if (cached_commit() == commit_) return;
  const FileLock lock(locks_ / "refs.lock", name_);
  fs::create_directories(ref().parent_path());
  const Descriptor file(ref().string() + ".incomplete", O_WRONLY | O_CREAT | O_TRUNC);
  file.write_all(commit_);
  file.check(fsync(file.number()) == 0);
  fs::rename(file.path(), ref());
}

bool Repository::fetch(const std::string& file) const {
  if (has(file)) return true;
  if (const auto remote = hub_.find(commit_, file)) {
    store(*remote);
    return true;
  }
  fs::create_directories(no_exist_marker(file).parent_path());
  const Descriptor marker(no_exist_marker(file), O_WRONLY | O_CREAT);
  return false;
}

void Repository::store(const RemoteFile& remote) const {
  if (has(remote.name)) return;
  const fs::path blob = root_ / "blobs" / remote.etag;
  const fs::path link = snapshot() / remote.name;
  const FileLock lock(locks_ / (remote.etag + ".lock"), remote.name);
  if (!fs::exists(blob)) download_blob(hub_, remote, blob);

  fs::create_directories(link.parent_path());
  // A link may be there already: another process's, or one whose blob had been deleted.
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (!has(remote.name)) fail("{}: {}", link.string(), error.message());
}

}  // namespace quire
