// A library to preload into the program, which makes the GPU seem to be of another kind.
//   OTHER_GPU_CODE_ERROR   The cudaError_t of every launch, as where the build has no code that the GPU can
//   run. OTHER_GPU_INTEGRATED   If set, it shares the host's memory, of which the page cache has taken all
//   but 1 MiB.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>
#include <string>

namespace {

template <typename... Arguments>
cudaError_t call(const char* name, Arguments... arguments) {
  // RTLD_NEXT would not see a runtime that came in with the backend's module.
  static void* const runtime = dlopen(CUDA_RUNTIME_SONAME, RTLD_LAZY);
  return reinterpret_cast<cudaError_t (*)(Arguments...)>(dlsym(runtime, name))(arguments...);
}

bool is_integrated() { return std::getenv("OTHER_GPU_INTEGRATED") != nullptr; }

}  // namespace

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  const char* error = std::getenv("OTHER_GPU_CODE_ERROR");
  return error ? static_cast<cudaError_t>(std::stoi(error)) : call(__func__, config, func, args);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  const cudaError_t status = call(__func__, value, attr, device);
  if (attr == cudaDevAttrIntegrated && is_integrated()) *value = 1;
  return status;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const cudaError_t status = call(__func__, free, total);
  if (is_integrated()) {
    *free = std::size_t{1} << 20;
    *total = std::size_t{1} << 44;
  }
  return status;
}
