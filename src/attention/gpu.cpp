#include "attention/gpu.h"

#include "attention/error.h"
#include "kernels/cuda/operator.h"

namespace quire::attention::gpu {
namespace {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, or the caller's next launch would seem to have failed.
  throw Error(QUIRE_SYSTEM_ERROR, join("CUDA failed to ", action, ": ", cudaGetErrorString(status)));
}

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "find a GPU");
  return device;
}

// Managed memory serves any GPU, and counts as `preferred`'s.
int device_of(const char* name, const void* data, int preferred) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "look up a pointer");
  if (attributes.type == cudaMemoryTypeManaged) return preferred;
  if (attributes.type != cudaMemoryTypeDevice) refuse(name, " is not in a GPU's memory");
  return attributes.device;
}

// Makes a GPU current for its own lifetime.
class OnDevice {
 public:
  explicit OnDevice(int device) : previous_(current_device()), switched_(device != previous_) {
    if (switched_) check(cudaSetDevice(device), "switch to the GPU");
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (switched_) cudaSetDevice(previous_);
  }

 private:
  int previous_;
  bool switched_;
};

int common_device(const Tensors& tensors, const void* output, cudaStream_t stream) {
  const int current = current_device();
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(stream, &capture), "use the stream");
  // Memory that a graph allocates does not exist yet.
  if (capture != cudaStreamCaptureStatusNone) return current;

  const int device = device_of("output", output, current);
  for (const Tensor& tensor : tensors.all()) {
    if (!tensor.empty() && device_of(tensor.name, tensor.data, device) != device) {
      refuse(tensor.name, " is not on GPU ", device, ", where the output is");
    }
  }
  return device;
}

}  // namespace

std::size_t workspace_bytes(const Operation& operation) {
  return std::visit([](const auto& each) { return cuda::workspace_bytes(each); }, operation);
}

void run(const Operation& operation, const Tensors& tensors, std::byte* workspace,
         const quire_context& context) {
  auto* const stream = static_cast<cudaStream_t>(context.stream);
  const auto launch = [&](const auto& each) {
    const OnDevice on_device(common_device(tensors, each.out, stream));
    check(cuda::run(each, {workspace, context.status_word, stream}), "launch the attention");
  };
  std::visit(launch, operation);
}

std::int32_t read_status_word(const quire_context& context) {
  auto* const stream = static_cast<cudaStream_t>(context.stream);
  const std::int32_t* source = context.status_word;
  const OnDevice on_device(source ? device_of("status_word", source, current_device()) : current_device());
  std::int32_t word = 0;
  if (source) {
    check(cudaMemcpyAsync(&word, source, sizeof(word), cudaMemcpyDefault, stream), "read the status word");
  }
  check(cudaStreamSynchronize(stream), "finish the stream's work");
  return word;
}

std::shared_ptr<void> allocate_zeroed(std::size_t bytes, void* stream) {
  auto* const cuda_stream = static_cast<cudaStream_t>(stream);
  void* data = nullptr;
  check(cudaMallocAsync(&data, bytes, cuda_stream), "allocate the workspace");
  std::shared_ptr<void> memory(data, [cuda_stream](void* taken) { cudaFreeAsync(taken, cuda_stream); });
  check(cudaMemsetAsync(data, 0, bytes, cuda_stream), "clear the workspace");
  return memory;
}

}  // namespace quire::attention::gpu
