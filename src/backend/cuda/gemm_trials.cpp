#include "backend/cuda/gemm_trials.h"

#include <algorithm>

#include "backend/cuda/graph_timer.h"
#include "kernels/cuda/fp8_rows.h"
#include "kernels/cuda/probes.h"

namespace quire::cuda {
namespace {

constexpr std::string_view kTrialPurpose = "tuning (see --kernel-tuning-seconds)";

// A timed round reads this much of weights, which is more than any L2 holds. With more rows than kFewRows the
// arithmetic is what counts, and one GEMM is long enough to be timed once.
constexpr std::int64_t kRoundBytes = 256 << 20;
constexpr int kMostRoundGemms = 16;
constexpr int kFewRows = 256;
constexpr int kRounds = 3;

std::int64_t plain_in_bytes(const GemmOperands& gemm) { return std::int64_t{gemm.rows} * gemm.inputs * 2; }

// In FP8, the rounded rows follow the plain ones.
std::int64_t in_bytes(const GemmOperands& gemm) {
  return plain_in_bytes(gemm) +
         (gemm.fp8 == Fp8Arithmetic::kNone ? 0 : gemm.rows * Fp8Rows::most_row_bytes(gemm.inputs));
}

std::int64_t weight_bytes(const GemmOperands& gemm) { return gemm.scheme ? 0 : gemm.weight_bytes(); }

std::int64_t out_bytes(const GemmOperands& gemm) {
  const std::int64_t sums = std::int64_t{gemm.rows} * gemm.outputs;
  if (gemm.output == GemmOutput::kFloat32) return sums * 4;
  return gemm.output == GemmOutput::kRounded ? sums * 2 : sums;
}

std::int64_t most(std::span<const GemmOperands> gemms, std::int64_t (*bytes)(const GemmOperands&)) {
  return bytes(std::ranges::max(gemms, {}, bytes));
}

}  // namespace

std::int64_t GemmTrials::bytes_for(std::span<const GemmOperands> largest) {
  return most(largest, in_bytes) + most(largest, weight_bytes) + 2 * most(largest, out_bytes);
}

GemmTrials::GemmTrials(std::span<const GemmOperands> largest, Queue queue)
    : queue_(queue),
      in_(allocate_device(most(largest, in_bytes), kTrialPurpose)),
      weight_(allocate_device(most(largest, weight_bytes), kTrialPurpose)),
      wanted_(allocate_device(most(largest, out_bytes), kTrialPurpose)),
      found_(allocate_device(most(largest, out_bytes), kTrialPurpose)),
      differs_(allocate_device(sizeof(int), kTrialPurpose)) {}

void GemmTrials::begin(const GemmOperands& shape, const GemmKernel& portable) {
  cudaStream_t stream = queue_.stream;
  check(fill_random(GemmOperand::kIn, shape.type, shape.rows, shape.inputs, in_.get(), stream),
        "fill a trial");
  operands_ = shape;
  operands_.in = in_.get();
  if (shape.fp8 != Fp8Arithmetic::kNone) {
    std::byte* const rounded = in_.get() + plain_in_bytes(shape);
    check(round_to_fp8(shape.type, in_.get(), shape.rows, shape.inputs, rounded, stream), "fill a trial");
    operands_.in = rounded;
  }
  if (!shape.scheme) {
    check(fill_random(GemmOperand::kWeight, shape.type, shape.outputs, shape.inputs, weight_.get(), stream),
          "fill a trial");
    operands_.weight = weight_.get();
  }
  operands_.out = wanted_.get();
  portable.run(operands_, stream);
  check(cudaStreamSynchronize(stream), "run the portable GEMM");
  operands_.out = found_.get();
}

bool GemmTrials::gives_wanted_bits(const GemmKernel& kernel) const {
  cudaStream_t stream = queue_.stream;
  constexpr std::string_view kAction = "check a GEMM";
  check(cudaMemsetAsync(differs_.get(), 0, sizeof(int), stream), kAction);
  check(cudaMemsetAsync(found_.get(), 0xFF, out_bytes(operands_), stream), kAction);
  kernel.run(operands_, queue_);
  check(flag_differences(found_.get(), wanted_.get(), out_bytes(operands_), as<int>(differs_), stream),
        kAction);
  check(cudaStreamSynchronize(stream), kAction);
  int differs = 0;
  check(cudaMemcpy(&differs, differs_.get(), sizeof differs, cudaMemcpyDeviceToHost), kAction);
  return differs == 0;
}

double GemmTrials::seconds_of(const GemmKernel& kernel, std::span<const void* const> weights) const {
  const bool is_long = operands_.rows > kFewRows;
  const auto gemms = std::min<std::int64_t>(
      {kRoundBytes / operands_.weight_bytes() + 1, std::ssize(weights), is_long ? 1 : kMostRoundGemms});
  return GraphTimer(queue_.stream, is_long ? 1 : kRounds).per_call(static_cast<int>(gemms), [&](int call) {
    GemmOperands operands = operands_;
    operands.weight = weights[call];
    kernel.run(operands, queue_);
  });
}

}  // namespace quire::cuda
