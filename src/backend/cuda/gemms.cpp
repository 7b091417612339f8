#include "backend/cuda/gemms.h"

#include <map>

#include "backend/cuda/gemm_tuner.h"
#include "base/error.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

class InvariantGemms final : public Gemms {
 public:
  InvariantGemms(GemmPreference preference, bool quantized, const DeviceInfo& device, const FastPaths& fast,
                 std::span<std::byte> scratch, cudaStream_t stream)
      : preference_(preference),
        quantized_(quantized),
        device_(device),
        trial_queue_(stream, fast.overlap),
        candidates_(device, fast.wgmma_gemm,
                    preference == GemmPreference::kQuire ? std::nullopt : std::optional(scratch)) {}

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
    choices_ = tune_gemms(gemms, {seconds, preference_, trial_queue_, quantized_}, candidates_, record);
    record.save();
  }

  bool trusts_wgmma() const override { return candidates_.has_wgmma(); }

  void multiply(const GemmOperands& operands, int most_rows, Queue queue) override {
    if (operands.rows == 0) return;
    if (const auto shape = choices_.find(GemmShape(operands)); shape != choices_.end()) {
      const auto& buckets = shape->second;
      const auto& [rows, choice] = *buckets.lower_bound(std::min(operands.rows, buckets.rbegin()->first));
      if (choice.cublaslt && operands.wider_stride == 0 && choice.cublaslt_rows <= operands.rows &&
          operands.rows <= rows && rows <= most_rows && is_aligned(operands.in) && is_aligned(operands.out)) {
        GemmOperands as_tried = operands;
        as_tried.rows = rows;
        return choice.cublaslt->run(as_tried, queue);
      }
      if (choice.own) return choice.own->run(operands, queue);
    }
    untuned_kernel(operands, device_).run(operands, queue);
  }

 private:
  // As a fresh allocation is, and so as in the trials. cuBLASLt may follow the alignment as it does the rows.
  static bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % 256 == 0; }

  GemmPreference preference_;
  bool quantized_;
  DeviceInfo device_;
  Queue trial_queue_;
  GemmCandidates candidates_;
  GemmChoices choices_;
};

// The heuristic's first choice for each row count, which is asked for when that count first occurs.
class FreeGemms final : public Gemms {
 public:
  FreeGemms(ElementType dtype, std::int64_t gate_bytes, DeviceInfo device, bool trusts_wgmma)
      : device_(std::move(device)),
        trusts_wgmma_(trusts_wgmma),
        gate_and_up_(allocate_device(gate_bytes, "activations (see --max-num-batched-tokens)")),
        workspace_(allocate_device(kBlasWorkspaceBytes, "cuBLAS's workspace")),
        blas_({.gate_and_up = std::span(gate_and_up_.get(), gate_bytes),
               .gate_type = dtype,
               .workspace = std::span(workspace_.get(), kBlasWorkspaceBytes)}) {}

  std::string description() const override {
    const std::size_t version = cublasLtGetVersion();
    return fmt::format("nondeterministic cuBLAS {}.{}.{}", version / 10000, version / 100 % 100,
                       version % 100);
  }

  std::string choices() const override { return {}; }

  // These kernels differ in their bits, and no answer may depend on a timing.
  void tune(std::span<const GemmOperands> /*gemms*/, double /*seconds*/) override {}

  bool trusts_wgmma() const override { return trusts_wgmma_; }

  void multiply(const GemmOperands& operands, int /*most_rows*/, Queue queue) override {
    if (operands.rows == 0) return;
    if (operands.wider_stride > 0 || operands.has_epilogue())
      return untuned_kernel(operands, device_).run(operands, queue);
    auto& algorithms = algorithms_[{GemmShape(operands), operands.rows}];
    if (algorithms.empty()) algorithms = blas_.algorithms(operands, 1);
    if (algorithms.empty()) {
      fail("cuBLAS has no algorithm for {} rows and a {} x {} {} weight", operands.rows, operands.outputs,
           operands.inputs, name_of(operands.type));
    }
    blas_.multiply(operands, algorithms.front(), queue.stream);
  }

 private:
  DeviceInfo device_;
  bool trusts_wgmma_;
  DeviceMemory gate_and_up_;
  DeviceMemory workspace_;
  Blas blas_;
  std::map<std::pair<GemmShape, int>, std::vector<cublasLtMatmulAlgo_t>> algorithms_;  // By shape and rows.
};

// Of the largest gated GEMM's two results. Experts never go through cuBLASLt.
std::int64_t gate_bytes(const Program& program, int rows) {
  int outputs = 1;
  for (const op::Linear& linear : program.ops_of<op::Linear>()) {
    const WeightDecl& weight = program.weights[linear.matrix];
    if (weight.kind == WeightDecl::Kind::kGated) outputs = std::max(outputs, weight.rows() / 2);
  }
  return std::int64_t{rows} * 2 * padded(outputs) * bytes_of(program.dtype);
}

}  // namespace

std::unique_ptr<Gemms> make_gemms(const Program& program, const BackendOptions& options,
                                  const DeviceInfo& device, const FastPaths& fast,
                                  std::span<std::byte> scratch, cudaStream_t stream) {
  const bool quantized = program.has_quantized_weights();
  if (quantized && options.gemms == GemmPreference::kCublasLt) {
    fail(
        "--matmul-backend cublaslt cannot multiply by quantized weights: use quire, or a 16-bit checkpoint "
        "and no --quantization");
  }
  // All of an encoder's GEMMs have an epilogue, which is ours.
  if (options.deterministic || quantized || program.is_encoder() || options.gemms == GemmPreference::kQuire) {
    return std::make_unique<InvariantGemms>(options.gemms, quantized, device, fast, scratch, stream);
  }
  return std::make_unique<FreeGemms>(program.dtype, gate_bytes(program, options.max_step_rows), device,
                                     fast.wgmma_gemm);
}

}  // namespace quire::cuda
