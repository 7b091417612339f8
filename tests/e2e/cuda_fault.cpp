// A library to preload into the program, which then sees what a kernel's fault looks like from the host.
// Once the file that CUDA_FAULT_TRIGGER names exists, the next wait for the device fails. The error is
// sticky, as a real one is: later work is refused, and so is the release of resources.
// With CUDA_FAULT_GPU only that GPU fails, as it launches a graph, so that the others are left waiting for
// it.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

namespace {

std::atomic<bool> faulted = false;

template <typename... Arguments>
cudaError_t call_runtime(const char* name, Arguments... arguments) {
  // RTLD_NEXT would not see a runtime that came in with the backend's module.
  static void* const runtime = dlopen(CUDA_RUNTIME_SONAME, RTLD_LAZY);
  return reinterpret_cast<cudaError_t (*)(Arguments...)>(dlsym(runtime, name))(arguments...);
}

const char* faulty_gpu() { return std::getenv("CUDA_FAULT_GPU"); }

bool on_faulty_gpu() {
  if (!faulty_gpu()) return false;
  int device = 0;
  call_runtime("cudaGetDevice", &device);
  return std::to_string(device) == faulty_gpu();
}

bool is_broken() { return faulted && (!faulty_gpu() || on_faulty_gpu()); }

template <typename... Arguments>
cudaError_t call(const char* name, Arguments... arguments) {
  return is_broken() ? cudaErrorIllegalAddress : call_runtime(name, arguments...);
}

void look_for_trigger() {
  const char* trigger = std::getenv("CUDA_FAULT_TRIGGER");
  if (trigger && access(trigger, F_OK) == 0) faulted = true;
}

cudaError_t after_wait(cudaError_t status) {
  if (!faulty_gpu()) look_for_trigger();
  return is_broken() ? cudaErrorIllegalAddress : status;
}

}  // namespace

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return after_wait(call(__func__, stream)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return after_wait(call(__func__, event)); }

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  if (on_faulty_gpu()) look_for_trigger();
  return call(__func__, graphExec, stream);
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) { return call(__func__, graphExec); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return call(__func__, event); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return call(__func__, stream); }
cudaError_t cudaFree(void* devPtr) { return call(__func__, devPtr); }
cudaError_t cudaFreeHost(void* ptr) { return call(__func__, ptr); }
