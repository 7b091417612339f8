#include "backend/cuda/gemms.h"

#include <map>

#include "backend/cuda/blas_gemm.h"
#include "base/error.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/cuda/layers.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

// As much as PyTorch gives cuBLAS on Hopper and Blackwell.
constexpr std::int64_t kWorkspaceBytes = 32 << 20;

class QuireGemms final : public Gemms {
 public:
  QuireGemms(ElementType type, DeviceInfo device, cudaStream_t stream)
      : type_(type), device_(std::move(device)), stream_(stream) {}

  std::string description() const override { return "Quire's products"; }

  void prepare(const DeviceWeight& /*weight*/) override {}

  void multiply(const void* in, int rows, const DeviceWeight& weight, ElementType out_type,
                void* out) override {
    run(in, rows, weight, out_type == type_ ? GemmOutput::kRounded : GemmOutput::kFloat32, out);
  }

  void multiply_gated(const void* in, int rows, const DeviceWeight& gate_and_up, void* out) override {
    run(in, rows, gate_and_up, GemmOutput::kGated, out);
  }

 private:
  void run(const void* in, int rows, const DeviceWeight& weight, GemmOutput output, void* out) const {
    const GemmOperands operands{.type = type_,
                                .output = output,
                                .rows = rows,
                                .outputs = weight.rows,
                                .inputs = weight.columns,
                                .in = in,
                                .weight = weight.memory.get(),
                                .out = out};
    const int tile =
        choose_gemm_tile(weight.format, rows, weight.rows, device_.multiprocessors, device_.max_shared_bytes);
    check(cuda::multiply(operands, tile, stream_), "multiply");
  }

  ElementType type_;
  DeviceInfo device_;
  cudaStream_t stream_;
};

class BlasGemms final : public Gemms {
 public:
  BlasGemms(const BackendSpec& spec, cudaStream_t stream)
      : type_(spec.precision),
        choice_(spec.deterministic ? BlasChoice::kPinned : BlasChoice::kFree),
        stream_(stream),
        blas_(make_blas()),
        gate_and_up_(
            allocate_device(std::int64_t{spec.max_step_rows} * 2 * padded(spec.mlp_size) * bytes_of(type_),
                            "activations (see --max-num-batched-tokens)")) {
    if (choice_ == BlasChoice::kFree) workspace_ = allocate_device(kWorkspaceBytes, "cuBLAS's workspace");
  }

  std::string description() const override {
    const std::size_t version = cublasLtGetVersion();
    return fmt::format("{} cuBLAS {}.{}.{}", choice_ == BlasChoice::kPinned ? "pinned" : "nondeterministic",
                       version / 10000, version / 100 % 100, version % 100);
  }

  // The type of a weight's output is not known until it is used, so both are made ready.
  void prepare(const DeviceWeight& weight) override {
    if (weight.format != WeightFormat::kPlain) {
      fail("--matmul-backend cublaslt cannot multiply by quantized weights: use quire, or no --quantization");
    }
    const std::span<std::byte> workspace(workspace_.get(), workspace_ ? kWorkspaceBytes : 0);
    for (const ElementType out_type : {type_, ElementType::kFloat32}) {
      const BlasShape shape{weight.rows, weight.columns, type_, out_type};
      gemms_.try_emplace(shape, blas_.get(), shape, choice_, workspace);
    }
  }

  void multiply(const void* in, int rows, const DeviceWeight& weight, ElementType out_type,
                void* out) override {
    gemms_.at({weight.rows, weight.columns, type_, out_type})
        .run(in, rows, weight.memory.get(), out, stream_);
  }

  void multiply_gated(const void* in, int rows, const DeviceWeight& gate_and_up, void* out) override {
    multiply(in, rows, gate_and_up, type_, gate_and_up_.get());
    check(swiglu(type_, gate_and_up_.get(), rows, gate_and_up.rows / 2, out, stream_), "run SwiGLU");
  }

 private:
  ElementType type_;
  BlasChoice choice_;
  cudaStream_t stream_;
  Blas blas_;
  DeviceMemory gate_and_up_;
  DeviceMemory workspace_;
  std::map<BlasShape, BlasGemm> gemms_;
};

}  // namespace

std::unique_ptr<Gemms> make_gemms(const BackendSpec& spec, const DeviceInfo& device, cudaStream_t stream) {
  const bool own =
      spec.matmul_backend == MatmulBackend::kQuire ||
      (spec.matmul_backend == MatmulBackend::kAuto && (spec.deterministic || spec.quantized_weights));
  if (own) return std::make_unique<QuireGemms>(spec.precision, device, stream);
  return std::make_unique<BlasGemms>(spec, stream);
}

}  // namespace quire::cuda
