#include "backend/cuda/tuning_record.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <random>
#include <sstream>

#include "base/checksum.h"
#include "base/descriptor.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/sha256.h"

namespace quire::cuda {
namespace {

namespace fs = std::filesystem;
using Entries = std::map<std::string, std::string>;

constexpr std::string_view kSeparator = " = ";

fs::path file_that_holds(void* code) {
  Dl_info info{};
  if (!dladdr(code, &info)) fail("cannot find the file of a loaded library");
  return fs::canonical(info.dli_fname);
}

// The runtime tells only which CUDA the driver supports. Its library's name, such as libcuda.so.580.65.06,
// has its own version.
std::string driver_name() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuInit", &function, CUDART_VERSION, cudaEnableDefault),
        "find the driver");
  return file_that_holds(function).filename();
}

std::string text_of(const Entries& entries) {
  std::string text;
  for (const auto& [key, value] : entries) text += fmt::format("{}{}{}\n", key, kSeparator, value);
  return text + to_hex(Sha256().add(text).finish()) + '\n';
}

Entries read_entries(const fs::path& path) {
  std::string text;
  try {
    text = read_file(path);
  } catch (const std::runtime_error&) {
    return {};
  }
  Entries entries;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t end = line.find(kSeparator);
    if (end != std::string::npos) entries[line.substr(0, end)] = line.substr(end + kSeparator.size());
  }
  return text_of(entries) == text ? entries : Entries();
}

}  // namespace

fs::path tuning_record_path(const DeviceInfo& device) {
  static const Checksum build = [] {
    const std::string module = read_file(file_that_holds(reinterpret_cast<void*>(&tuning_record_path)));
    return checksum_of(std::as_bytes(std::span(module)));
  }();
  const Digest digest = Sha256()
                            .add(fmt::format("{} {} {} {} {}", device.name, device.multiprocessors,
                                             driver_name(), cublasLtGetVersion(), build))
                            .finish();
  return cache_home() / "quire" / fmt::format("tuning-{}.txt", short_hex(digest));
}

TuningRecord::TuningRecord(fs::path path) : path_(std::move(path)), stored_(read_entries(path_)) {}

std::optional<std::string> TuningRecord::find(const std::string& key) const {
  for (const Entries* entries : {&new_, &stored_}) {
    if (entries->contains(key)) return entries->at(key);
  }
  return std::nullopt;
}

void TuningRecord::save() const {
  if (new_.empty()) return;
  Entries entries = new_;
  entries.merge(read_entries(path_));
  const fs::path draft = fmt::format("{}.{:x}", path_.string(), std::random_device()());
  try {
    fs::create_directories(path_.parent_path());
    Descriptor(draft, O_WRONLY | O_CREAT | O_EXCL).write_all(text_of(entries));
    fs::rename(draft, path_);
  } catch (const std::runtime_error& error) {
    unlink(draft.c_str());
    spdlog::warn("The next start will tune its kernels again (see XDG_CACHE_HOME): {}", error.what());
  }
}

}  // namespace quire::cuda
