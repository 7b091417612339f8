// The hub cache is shared with huggingface_hub, which lays a model out under models--OWNER--NAME as
//   blobs/ETAG              a file's bytes
//   snapshots/COMMIT/FILE   a link to its blob
//   .no_exist/COMMIT/FILE   empty: the commit has no such file
//   refs/REVISION           the commit that a branch or tag was last seen at
// and locks .locks/models--OWNER--NAME/ETAG.lock while it writes a blob. Quire adds
//   .unlisted/COMMIT/FILE   empty: a mirror that gives no error codes neither finds the file nor lists it
// so that a cached model need not ask such a mirror again at every start.
#include "hub/repository.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <thread>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/progress.h"
#include "hub/blob.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFilesAtOnce = 8;  // As in huggingface_hub.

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

void mark(const fs::path& marker) {
  fs::create_directories(marker.parent_path());
  const Descriptor file(marker, O_WRONLY | O_CREAT);
}

// Calls `work` with each index below `count`. The first exception stops the other calls, and is passed on.
void for_several_at_once(std::size_t count, const std::function<void(std::size_t, std::stop_token)>& work) {
  std::atomic<std::size_t> next = 0;
  std::stop_source stop;
  std::exception_ptr first_error;
  const auto take_turns = [&] {
    try {
      for (std::size_t index = next++; index < count && !stop.stop_requested(); index = next++) {
        work(index, stop.get_token());
      }
    } catch (...) {
      if (stop.request_stop()) first_error = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads(std::min(count, kFilesAtOnce));
    for (std::jthread& thread : threads) thread = std::jthread(take_turns);
  }
  if (first_error) std::rethrow_exception(first_error);
}

// One bar for the files that come together. It appears with the first byte, since another process may be
// bringing them all.
class SharedProgress {
 public:
  void add(const RemoteFile& file, std::int64_t held_bytes) {
    label_ = ++files_ == 1 ? file.name : fmt::format("{} files", files_);
    resumes_ = resumes_ || held_bytes > 0;
    total_ = total_ && file.bytes ? std::optional(*total_ + *file.bytes - held_bytes) : std::nullopt;
  }

  void advance(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (!bar_)
      bar_.emplace((resumes_ ? "Resuming " : "Downloading ") + label_, Progress::Unit::kBytes, total_);
    bar_->advance(bytes);
  }

 private:
  int files_ = 0;
  std::string label_;
  bool resumes_ = false;
  std::optional<std::int64_t> total_ = 0;
  std::mutex mutex_;
  std::optional<Progress> bar_;
};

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
  return has(file) || fs::exists(no_exist_marker(file)) || fs::exists(unlisted_marker(file)) ||
         not_found_.contains(snapshot() / file);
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

bool Repository::fetch(const std::string& file) {
  if (has(file)) return true;
  const RemoteLookup found = hub_.find(commit_, file);
  if (found.file) {
    store({&*found.file, 1});
    return true;
  }
  if (found.is_surely_absent) {
    mark(no_exist_marker(file));
  } else if (!listing()) {
    not_found_.insert(snapshot() / file);
  } else if (std::ranges::count(listing()->files, file) == 0) {
    mark(unlisted_marker(file));
  } else {
    fail("the hub lists {} of {}, but answers HTTP 404 for it", file, name_);
  }
  return false;
}

const std::optional<RemoteListing>& Repository::listing() {
  if (!listings_.contains(commit_)) listings_[commit_] = hub_.try_to_list(commit_);
  return listings_[commit_];
}

std::vector<RemoteFile> Repository::find_all(const std::vector<std::string>& files) const {
  std::vector<RemoteFile> found(files.size());
  for_several_at_once(files.size(), [&](std::size_t index, const std::stop_token& stop) {
    const std::optional<RemoteFile> file = hub_.find(commit_, files[index], stop).file;
    if (!file) fail("{}: the hub lacks {}, which is a part of its weights", name_, files[index]);
    found[index] = *file;
  });
  return found;
}

void Repository::store(std::span<const RemoteFile> files) const {
  SharedProgress progress;
  for (const RemoteFile& file : files) {
    if (!has(file.name) && !fs::exists(blob_of(file))) progress.add(file, partial_bytes(blob_of(file)));
  }
  const auto advance = [&](std::int64_t bytes) { progress.advance(bytes); };
  for_several_at_once(files.size(), [&](std::size_t index, const std::stop_token& stop) {
    const RemoteFile& file = files[index];
    if (has(file.name)) return;
    const FileLock lock(locks_ / (file.etag + ".lock"), file.name);
    if (!fs::exists(blob_of(file))) download_blob(hub_, file, blob_of(file), advance, stop);
    link(file);
  });
}

void Repository::link(const RemoteFile& file) const {
  const fs::path path = snapshot() / file.name;
  fs::create_directories(path.parent_path());
  // A link may be there already: another process's, or one whose blob had been deleted.
  std::error_code error;
  fs::create_symlink(blob_of(file).lexically_relative(path.parent_path()), path, error);
  if (!has(file.name)) fail("{}: {}", path.string(), error.message());
}

}  // namespace quire
