#include "hub/gguf_download.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/files.h"
#include "checkpoint/weight_files.h"
#include "model_files/gguf_file.h"
#include "model_files/gguf_names.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kFirstTryBytes = 1 << 20;
constexpr std::uint64_t kMaxRopeTensorBytes = 1 << 14;

// Without a tag, llama.cpp takes the first of these that is there.
std::string choose_on_hub(const std::vector<std::string>& models, const std::string& tag,
                          const std::string& source) {
  for (const char* usual : {"Q4_K_M", "Q8_0"}) {
    if (tag.empty() && !models_matching(models, usual).empty())
      return choose_gguf_model(models, usual, source);
  }
  return choose_gguf_model(models, tag, source);
}

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = fs::temp_directory_path() / "quire-XXXXXX";
    if (!mkdtemp(name.data())) fail("{}: {}", name, std::strerror(errno));
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Puts at least the bytes from `first` to `end` in their place, or as many as there are.
void copy_range(const HubClient& hub, const RemoteFile& remote, const Descriptor& copy, std::int64_t first,
                std::int64_t end) {
  struct Enough : std::exception {};
  try {
    hub.download(remote, first, [&](std::int64_t offset, std::string_view piece) {
      if (offset + std::ssize(piece) <= first) return;  // The server could not skip.
      copy.check(lseek(copy.number(), offset, SEEK_SET) == offset);
      copy.write_all(piece);
      if (offset + std::ssize(piece) >= end) throw Enough();
    });
  } catch (const Enough&) {
    return;
  }
}

// A header does not give its length, so more is fetched until it can be read.
GgufFile copy_header(const HubClient& hub, const RemoteFile& remote, const Descriptor& copy) {
  for (std::uint64_t held = 0, wanted = kFirstTryBytes;; wanted = 4 * held) {
    copy_range(hub, remote, copy, held, wanted);
    held = copy.status().st_size;
    try {
      return GgufFile::open_part(copy.path());
    } catch (const std::runtime_error&) {
      if (held < wanted || held >= std::min<std::uint64_t>(*remote.bytes, kMaxGgufHeaderBytes)) throw;
    }
  }
}

// A sparse file of the full size, with all that a model's config is made from.
void copy_without_weights(const HubClient& hub, const RemoteFile& remote, const fs::path& path) {
  const Descriptor copy(path, O_RDWR | O_CREAT);
  const GgufFile header = copy_header(hub, remote, copy);
  for (const auto& [name, tensor] : header.tensors()) {
    if (!is_rope_tensor(name) || std::cmp_greater_equal(tensor.offset, *remote.bytes)) continue;
    copy_range(hub, remote, copy, tensor.offset,
               tensor.offset + std::min(tensor.elements() * sizeof(float), kMaxRopeTensorBytes));
  }
  copy.check(ftruncate(copy.number(), *remote.bytes) == 0);
}

void check_headers(const Repository& repository, const std::vector<RemoteFile>& parts,
                   const ModelCheck& check) {
  if (!std::ranges::all_of(parts, [](const RemoteFile& part) { return part.bytes > 0; })) return;
  const ScratchFolder folder;
  const auto copy_of = [&](const RemoteFile& part) { return folder.path() / fs::path(part.name).filename(); };
  try {
    for (const RemoteFile& part : parts) copy_without_weights(repository.hub(), part, copy_of(part));
    check(copy_of(parts.front()));
  } catch (const std::runtime_error& error) {
    std::string message = error.what();
    if (message.starts_with(folder.path().string()))
      message.replace(0, folder.path().string().size(), repository.name());
    fail("{}", message);
  }
}

}  // namespace

std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;  // A folder that cannot be read has none.
  for (const fs::path& entry : fs::directory_iterator(folder, error)) {
    if (!is_directory(entry, error)) names.push_back(entry.filename());
    if (entry.filename().string().starts_with('.')) continue;
    for (const fs::path& inner : fs::directory_iterator(entry, error)) {
      names.push_back(entry.filename() / inner.filename());
    }
  }
  return names;
}

bool calls_for_gguf(const std::vector<std::string>& files, bool with_weights) {
  const auto has = [&](const char* name) { return std::ranges::count(files, name) > 0; };
  if (!with_weights && has("config.json") && has("tokenizer.json")) return false;
  if (has(kAdapterConfig)) return false;
  return std::ranges::none_of(files, is_weight_listing) && !gguf_models(files).empty();
}

std::optional<fs::path> find_cached_gguf(const Repository& repository, const std::string& tag) {
  std::vector<std::string> models = gguf_models(files_in(repository.snapshot()));
  std::erase_if(models, [&](const std::string& model) {
    return !std::ranges::all_of(gguf_parts(model),
                                [&](const std::string& part) { return repository.has(part); });
  });
  try {
    return repository.snapshot() / choose_on_hub(models, tag, repository.name());
  } catch (const std::runtime_error&) {
    return std::nullopt;  // The hub may have more.
  }
}

fs::path download_gguf(Repository& repository, const RemoteListing& listing, const std::string& tag,
                       const ModelCheck& check) {
  std::vector<std::string> models = gguf_models(listing.files);
  std::erase_if(models, std::not_fn(is_plain_path));
  const std::string model = choose_on_hub(models, tag, repository.name());
  if (tag.empty()) spdlog::info("Using {} of {}", model, repository.name());
  repository.go_to(listing.commit);

  const std::vector<std::string> names = gguf_parts(model);
  if (!std::ranges::all_of(names, [&](const std::string& name) { return repository.has(name); })) {
    const std::vector<RemoteFile> parts = repository.find_all(names);
    if (check) check_headers(repository, parts, check);
    repository.store(parts);
  }
  repository.remember_commit();
  return repository.snapshot() / model;
}

}  // namespace quire
