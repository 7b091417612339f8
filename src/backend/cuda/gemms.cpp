#include "backend/cuda/gemms.h"

#include <map>

#include "backend/cuda/gemm_tuner.h"
#include "base/error.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

// As much as PyTorch gives cuBLAS on Hopper and Blackwell.
constexpr std::int64_t kWorkspaceBytes = 32 << 20;

class InvariantGemms final : public Gemms {
 public:
  InvariantGemms(MatmulBackend backend, const DeviceInfo& device, const FastPaths& fast,
                 std::span<std::byte> scratch, cudaStream_t stream)
      : backend_(backend),
        device_(device),
        trial_queue_(stream, fast.overlap),
        candidates_(device, fast.wgmma_gemm,
                    backend == MatmulBackend::kQuire ? std::nullopt : std::optional(scratch)) {}

  std::string description() const override { return "batch-invariant GEMMs"; }

  std::string choices() const override {
    std::string names;
    for (const auto& [shape, buckets] : choices_) {
      for (const auto& [rows, choice] : buckets) names += choice.text() + '\n';
    }
    return names;
  }

  void tune(std::span<const GemmOperands> gemms, double seconds) override {
    TuningRecord record(tuning_record_path(device_));
    choices_ = tune_gemms(gemms, {seconds, backend_, trial_queue_}, candidates_, record);
    record.save();
  }

  void multiply(const GemmOperands& operands, int most_rows, Queue queue) override {
    if (operands.rows == 0) return;
    if (const auto shape = choices_.find(GemmShape(operands)); shape != choices_.end()) {
      const auto& buckets = shape->second;
      const auto& [rows, choice] = *buckets.lower_bound(std::min(operands.rows, buckets.rbegin()->first));
      if (choice.cublaslt && choice.cublaslt_rows <= operands.rows && operands.rows <= rows &&
          rows <= most_rows && is_aligned(operands.in) && is_aligned(operands.out)) {
        GemmOperands as_tried = operands;
        as_tried.rows = rows;
        return choice.cublaslt->run(as_tried, queue);
      }
      if (choice.own) return choice.own->run(operands, queue);
    }
    check(cuda::multiply(operands, portable_tile(operands, device_), queue), "multiply");
  }

 private:
  // As a fresh allocation is, and so as in the trials. cuBLASLt may follow the alignment as it does the rows.
  static bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % 256 == 0; }

  MatmulBackend backend_;
  DeviceInfo device_;
  Queue trial_queue_;
  GemmCandidates candidates_;
  GemmChoices choices_;
};

// The heuristic's first choice for each row count, which is asked for when that count first occurs.
class FreeGemms final : public Gemms {
 public:
  explicit FreeGemms(const BackendSpec& spec)
      : gate_and_up_(allocate_device(gate_bytes(spec), "activations (see --max-num-batched-tokens)")),
        workspace_(allocate_device(kWorkspaceBytes, "cuBLAS's workspace")),
        blas_({.gate_and_up = std::span(gate_and_up_.get(), gate_bytes(spec)),
               .gate_type = spec.precision,
               .workspace = std::span(workspace_.get(), kWorkspaceBytes)}) {}

  std::string description() const override {
    const std::size_t version = cublasLtGetVersion();
    return fmt::format("nondeterministic cuBLAS {}.{}.{}", version / 10000, version / 100 % 100,
                       version % 100);
  }

  std::string choices() const override { return {}; }

  // These kernels differ in their bits, and no answer may depend on a timing.
  void tune(std::span<const GemmOperands> /*gemms*/, double /*seconds*/) override {}

  void multiply(const GemmOperands& operands, int /*most_rows*/, Queue queue) override {
    if (operands.rows == 0) return;
    auto& algorithms = algorithms_[{GemmShape(operands), operands.rows}];
    if (algorithms.empty()) algorithms = blas_.algorithms(operands, 1);
    if (algorithms.empty()) {
      fail("cuBLAS has no algorithm for {} rows and a {} x {} {} weight", operands.rows, operands.outputs,
           operands.inputs, name_of(operands.type));
    }
    blas_.multiply(operands, algorithms.front(), queue.stream);
  }

 private:
  static std::int64_t gate_bytes(const BackendSpec& spec) {
    return std::int64_t{spec.max_step_rows} * 2 * padded(spec.mlp_size) * bytes_of(spec.precision);
  }

  DeviceMemory gate_and_up_;
  DeviceMemory workspace_;
  Blas blas_;
  std::map<std::pair<GemmShape, int>, std::vector<cublasLtMatmulAlgo_t>> algorithms_;  // By shape and rows.
};

}  // namespace

std::unique_ptr<Gemms> make_gemms(const BackendSpec& spec, const DeviceInfo& device, const FastPaths& fast,
                                  std::span<std::byte> scratch, cudaStream_t stream) {
  if (spec.quantized_weights && spec.matmul_backend == MatmulBackend::kCublasLt) {
    fail("--matmul-backend cublaslt cannot multiply by quantized weights: use quire, or no --quantization");
  }
  if (spec.deterministic || spec.quantized_weights || spec.matmul_backend == MatmulBackend::kQuire) {
    return std::make_unique<InvariantGemms>(spec.matmul_backend, device, fast, scratch, stream);
  }
  return std::make_unique<FreeGemms>(spec);
}

}  // namespace quire::cuda
