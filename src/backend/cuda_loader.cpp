#include "backend/cuda_loader.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "backend/cuda/entry.h"
#include "base/error.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

// CUDA reads the list up to its first invalid entry, so "" and "-1" both hide every device.
bool devices_are_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && (*visible == '\0' || *visible == '-');
}

// /dev/nvidia0 and its like are there even when the driver's library is missing or does not match.
bool has_device_file() {
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator("/dev", ignored), [](const fs::directory_entry& entry) {
    constexpr std::string_view kPrefix = "nvidia";
    const std::string name = entry.path().filename();
    return name.starts_with(kPrefix) && std::isdigit(static_cast<unsigned char>(name[kPrefix.size()]));
  });
}

// The folder of the program or shared library that holds this code.
fs::path own_folder() {
  Dl_info ignored;
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &ignored, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP);
  const bool is_program = *file->l_name == '\0';
  return (is_program ? fs::read_symlink("/proc/self/exe") : fs::absolute(file->l_name)).parent_path();
}

// Once installed, the module is beside the engine's library. The tests use the one that was built with them.
fs::path module_path() {
  fs::path built = QUIRE_CUDA_MODULE;
  if (built.empty()) {
    fail("this build has no CUDA backend: rebuild with nvcc 13 or later on PATH, or use --device cpu");
  }
  for (const fs::path& folder : {own_folder(), own_folder() / QUIRE_LIBRARIES_FROM_PROGRAMS}) {
    if (fs::exists(folder / built.filename())) return folder / built.filename();
  }
  return built;
}

// The module is never closed: it holds the code of the backend, and of any exception that it throws.
template <typename Function>
Function* entry(const char* name) {
  void* module = dlopen(module_path().c_str(), RTLD_NOW);
  void* address = module ? dlsym(module, name) : nullptr;
  if (!address) {
    fail("cannot load the CUDA backend, which needs the CUDA runtime and cuBLAS (or use --device cpu): {}",
         dlerror());
  }
  return reinterpret_cast<Function*>(address);
}

}  // namespace

bool has_nvidia_device() {
  if (devices_are_hidden()) return false;
  constexpr int kSuccess = 0;  // Values of the driver's CUresult.
  constexpr int kNoDevice = 100;
  if (void* driver = dlopen("libcuda.so.1", RTLD_LAZY)) {
    const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
    const auto count_devices = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
    if (init && count_devices) {
      const int status = init(0);
      int devices = 0;
      if (status == kNoDevice) return false;
      if (status == kSuccess && count_devices(&devices) == kSuccess) return devices > 0;
    }
  }
  return has_device_file();
}

std::unique_ptr<Backend> make_cuda_backend(std::span<const Program> ranks, const BackendOptions& options) {
  return std::unique_ptr<Backend>(
      entry<decltype(quire_new_cuda_backend)>("quire_new_cuda_backend")(ranks, options));
}

GpuMemory gpu_memory(int ranks) {
  GpuMemory memory;
  entry<decltype(quire_measure_gpus)>("quire_measure_gpus")(ranks, memory);
  return memory;
}

GpuLimits measure_gpu_limits() {
  GpuLimits limits;
  entry<decltype(quire_measure_gpu_limits)>("quire_measure_gpu_limits")(limits);
  return limits;
}

}  // namespace quire
