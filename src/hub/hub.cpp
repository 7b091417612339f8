// The hub cache is shared with huggingface_hub, which lays a model out under models--OWNER--NAME as
//   blobs/ETAG              a file's bytes
//   snapshots/COMMIT/FILE   a link to its blob
//   .no_exist/COMMIT/FILE   empty: the commit has no such file
//   refs/REVISION           the commit that a branch or tag was last seen at
// and locks .locks/models--OWNER--NAME/ETAG.lock while it writes a blob.
#include "hub/hub.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/meta_layout.h"
#include "checkpoint/weight_files.h"
#include "hub/blob.h"
#include "hub/hub_client.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";

struct SmallFile {
  const char* name;
  const char* unless = nullptr;  // An earlier one, beside which this one is never read.
};

// Each that is needed is either fetched or marked as absent. Of the named chat templates, only that for tools
// is ever used.
constexpr auto kSmallFiles = std::to_array<SmallFile>({
    {kConfig},
    {kAdapterConfig},
    {"generation_config.json"},
    {"tokenizer.json"},
    {"tokenizer.model", "tokenizer.json"},
    {"vocab.json", "tokenizer.json"},
    {"merges.txt", "tokenizer.json"},
    {"tokenizer_config.json"},
    {"special_tokens_map.json"},
    {"added_tokens.json"},
    {"chat_template.jinja"},
    {"processor_config.json", "chat_template.jinja"},
    {"chat_template.json", "chat_template.jinja"},
    {"additional_chat_templates/tool_use.jinja"},
});

fs::path hub_home() { return environment_path("HF_HOME", cache_home() / "huggingface"); }

bool offline() {
  const std::string value = environment("HF_HUB_OFFLINE");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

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

// Whether the text is names joined by single slashes, none of which could lead out of a folder.
bool is_plain_path(const std::string& text) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || (c && std::strchr("-_./+", c)); };
  const std::string enclosed = '/' + text + '/';
  return std::ranges::all_of(text, is_plain) && enclosed.find("//") == std::string::npos &&
         enclosed.find("/.") == std::string::npos;
}

class HubModel {
 public:
  explicit HubModel(const CheckpointSource& source)
      : source_(source),
        hub_(environment("HF_ENDPOINT", "https://huggingface.co"), hub_token(), source.model) {
    std::string name = "models--" + source.model;
    if (const auto slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
    const fs::path cache = environment_path("HF_HUB_CACHE", hub_home() / "hub");
    root_ = cache / name;
    locks_ = cache / ".locks" / name;
    commit_ = cached_commit();
  }

  fs::path locate() {
    if (is_usable()) {
      if (!offline()) add_small_files();
    } else if (offline()) {
      fail("{}: no such folder, and HF_HUB_OFFLINE is set while {} does not hold all of revision {}",
           source_.model, root_.string(), source_.revision);
    } else {
      download();
    }
    return snapshot();
  }

 private:
  fs::path snapshot() const { return root_ / "snapshots" / commit_; }
  fs::path ref() const { return root_ / "refs" / source_.revision; }
  fs::path no_exist_marker(const std::string& name) const { return root_ / ".no_exist" / commit_ / name; }
  bool has(const std::string& name) const { return fs::exists(snapshot() / name); }
  bool is_settled(const std::string& name) const { return has(name) || fs::exists(no_exist_marker(name)); }
  bool lacks(const SmallFile& file) const {
    return !is_settled(file.name) && !(file.unless && has(file.unless));
  }

  // A revision without a ref is a commit itself, or else names no snapshot.
  std::string cached_commit() const {
    return fs::is_regular_file(ref()) ? without_spaces(read_file(ref())) : source_.revision;
  }

  bool is_usable() const { return (has(kConfig) || has(kMetaConfig)) && !lacks_weights(); }

  bool lacks_weights() const { return source_.with_weights && !find_complete_listing(snapshot()); }

  // Another tool may have cached the model, and left out files that it did not need.
  // A hub that has lost the commit would call each of them absent, and huggingface_hub would believe the
  // .no_exist markers.
  void add_small_files() {
    if (std::ranges::none_of(kSmallFiles, [&](const SmallFile& file) { return lacks(file); })) return;
    try {
      if (hub_.find(commit_, has(kConfig) ? kConfig : kMetaConfig)) {
        fetch_small_files();
      } else {
        download();
      }
    } catch (const std::runtime_error& error) {
      commit_ = cached_commit();
      // Nearly every model has these two, which hold its EOS tokens and its chat template.
      require_settled("tokenizer_config.json", error);
      if (source_.with_weights) require_settled("generation_config.json", error);
      spdlog::warn("Using the cached files of {} without checking for more: {}", source_.model, error.what());
    }
  }

  void require_settled(const char* name, const std::runtime_error& cause) const {
    if (is_settled(name) || is_meta_folder(snapshot())) return;
    fail("{}: the cache lacks its {}, and {}; HF_HUB_OFFLINE=1 runs it with the cached files alone",
         source_.model, name, cause.what());
  }

  // The name may have been meant as a folder, so each way in which this first request fails says so.
  RemoteFile find_config() const {
    try {
      for (const char* name : {kConfig, kMetaConfig}) {
        if (auto config = hub_.find(source_.revision, name)) return *config;
      }
      if (hub_.find(source_.revision, kAdapterConfig))
        fail("the hub has a PEFT adapter there, which is not supported");
      fail("the hub has no such model with a {} at revision {}", kConfig, source_.revision);
    } catch (const std::runtime_error& error) {
      fail("{}: no such folder, and {}", source_.model, error.what());
    }
  }

  void download() {
    const RemoteFile remote_config = find_config();
    commit_ = remote_config.commit;  // The other files come from it, even if the branch moves meanwhile.
    store(remote_config);
    fetch_small_files();
    if (lacks_weights()) {
      if (source_.check) source_.check(snapshot());
      fetch_weights();
    }
    if (cached_commit() != commit_) write_ref();
  }

  void fetch_small_files() const {
    for (const SmallFile& file : kSmallFiles) {
      if (lacks(file)) fetch(file.name);
    }
  }

  void fetch_weights() const {
    const auto listings = weight_listings(snapshot());
    const auto listing = std::ranges::find_if(listings, [&](const char* name) { return fetch(name); });
    if (listing == listings.end()) {
      fail("{}: the hub has no {}, and other weight formats are not supported", source_.model,
           fmt::join(listings, " or "));
    }
    for (const std::string& name : listed_weight_files(snapshot() / *listing)) {
      if (!fetch(name)) fail("{}: the hub lacks {}, which {} calls for", source_.model, name, *listing);
    }
  }

  void write_ref() const {
    const FileLock lock(locks_ / "refs.lock", source_.model);
    fs::create_directories(ref().parent_path());
    const Descriptor file(ref().string() + ".incomplete", O_WRONLY | O_CREAT | O_TRUNC);
    file.write_all(commit_);
    file.check(fsync(file.number()) == 0);
    fs::rename(file.path(), ref());
  }

  // Returns whether the commit has the file.
  bool fetch(const std::string& name) const {
    if (has(name)) return true;
    if (const auto remote = hub_.find(commit_, name)) {
      store(*remote);
      return true;
    }
    fs::create_directories(no_exist_marker(name).parent_path());
    const Descriptor marker(no_exist_marker(name), O_WRONLY | O_CREAT);
    return false;
  }

  void store(const RemoteFile& remote) const {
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

  CheckpointSource source_;
  HubClient hub_;
  fs::path root_;
  fs::path locks_;
  std::string commit_;
};

}  // namespace

fs::path locate_checkpoint(const CheckpointSource& source) {
  const std::string& model = source.model;
  if (fs::is_directory(model)) return model;
  if (fs::exists(model)) fail("{}: this is a file; name the folder that holds config.json", model);
  if (!is_plain_path(model) || std::ranges::count(model, '/') > 1) {
    fail("{:?}: no such folder, and not a Hugging Face name such as OWNER/MODEL", model);
  }
  if (!is_plain_path(source.revision)) fail("revision {:?} is not a branch, tag or commit", source.revision);
  return HubModel(source).locate();
}

}  // namespace quire
