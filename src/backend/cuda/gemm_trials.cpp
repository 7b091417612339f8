#include "backend/cuda/gemm_trials.h"

#include <algorithm>

#include "backend/cuda/trial.h"
#include "base/error.h"
#include "kernels/cuda/bricks.h"
#include "kernels/cuda/probes.h"

namespace quire::cuda {
namespace {

constexpr std::string_view kPurpose = "tuning (see --kernel-tuning-seconds)";
constexpr int kTimedRounds = 3;

// A timed round reads this much of weights, which is more than any L2 holds. With more rows than kCheapRows
// the arithmetic is what counts, and fewer GEMMs take as long.
constexpr double kRoundBytes = 256 << 20;
constexpr int kCheapRows = 256;
constexpr int kMostRoundGemms = 16;

// A quantized weight is filled like so many plain lines. Its scales are then sound, and any bytes are codes.
int weight_lines(const GemmOperands& gemm) {
  if (gemm.format == WeightFormat::kPlain) return gemm.outputs;
  const std::int64_t bytes =
      std::int64_t{gemm.outputs / kPanelOutputs} * panel_bytes(gemm.format, gemm.inputs);
  return static_cast<int>(bytes / (gemm.inputs * 2)) + 1;
}

std::int64_t in_bytes(const GemmOperands& gemm) { return std::int64_t{gemm.rows} * gemm.inputs * 2; }
std::int64_t weight_bytes(const GemmOperands& gemm) {
  return std::int64_t{weight_lines(gemm)} * gemm.inputs * 2;
}

std::int64_t out_bytes(const GemmOperands& gemm) {
  const std::int64_t sums = std::int64_t{gemm.rows} * gemm.outputs;
  if (gemm.output == GemmOutput::kFloat32) return sums * 4;
  return gemm.output == GemmOutput::kRounded ? sums * 2 : sums;
}

std::int64_t most(std::span<const GemmOperands> gemms, std::int64_t (*bytes)(const GemmOperands&)) {
  return bytes(std::ranges::max(gemms, {}, bytes));
}

std::string action_of(const GemmKernel& kernel) {
  return fmt::format("try the GEMM kernel {} (--kernel-tuning-seconds 0 turns tuning off)", kernel.name);
}

}  // namespace

std::int64_t GemmTrials::bytes_for(std::span<const GemmOperands> largest) {
  return most(largest, in_bytes) + most(largest, weight_bytes) + 2 * most(largest, out_bytes);
}

GemmTrials::GemmTrials(std::span<const GemmOperands> largest, Queue queue)
    : queue_(queue),
      timer_(queue.stream, kTimedRounds),
      in_(allocate_device(most(largest, in_bytes), kPurpose)),
      weight_(allocate_device(most(largest, weight_bytes), kPurpose)),
      wanted_(allocate_device(most(largest, out_bytes), kPurpose)),
      found_(allocate_device(most(largest, out_bytes), kPurpose)),
      differs_(allocate_device(sizeof(int), kPurpose)) {}

void GemmTrials::begin(const GemmOperands& shape, const GemmKernel& portable) {
  cudaStream_t stream = queue_.stream;
  const ElementType weight_type = shape.format == WeightFormat::kPlain ? shape.type : ElementType::kBFloat16;
  check(fill_random(GemmOperand::kIn, shape.type, shape.rows, shape.inputs, in_.get(), stream),
        "fill a trial");
  check(fill_random(GemmOperand::kWeight, weight_type, weight_lines(shape), shape.inputs, weight_.get(),
                    stream),
        "fill a trial");
  operands_ = shape;
  operands_.in = in_.get();
  operands_.weight = weight_.get();
  operands_.out = wanted_.get();
  portable.run(operands_, stream);
  await_trial(stream, action_of(portable));
  operands_.out = found_.get();
}

GemmTrials::Verdict GemmTrials::judge(const GemmKernel& kernel, std::span<const void* const> weights) const {
  Verdict verdict;
  const auto trial = [&] {
    if (!gives_wanted_bits(kernel)) fail("its bits are not the portable kernel's");
    verdict.seconds = seconds_of(kernel, weights);
  };
  verdict.fault = failure_of(trial, queue_.stream, action_of(kernel));
  return verdict;
}

bool GemmTrials::gives_wanted_bits(const GemmKernel& kernel) const {
  cudaStream_t stream = queue_.stream;
  const std::string action = action_of(kernel);
  check(cudaMemsetAsync(differs_.get(), 0, sizeof(int), stream), action);
  check(cudaMemsetAsync(found_.get(), 0xFF, out_bytes(operands_), stream), action);
  kernel.run(operands_, queue_);
  check(flag_differences(found_.get(), wanted_.get(), out_bytes(operands_), as<int>(differs_), stream),
        action);
  await_trial(stream, action);
  int differs = 0;
  check(cudaMemcpy(&differs, differs_.get(), sizeof differs, cudaMemcpyDeviceToHost), action);
  return differs == 0;
}

double GemmTrials::seconds_of(const GemmKernel& kernel, std::span<const void* const> weights) const {
  const double work = static_cast<double>(weight_bytes(operands_)) * ceil_div(operands_.rows, kCheapRows);
  const double useful = std::min({kRoundBytes / work + 1, 1.0 * weights.size(), 1.0 * kMostRoundGemms});
  return timer_.per_call(std::max(2, static_cast<int>(useful)), [&](int call) {
    GemmOperands operands = operands_;
    operands.weight = weights[call % weights.size()];
    kernel.run(operands, queue_);
  });
}

}  // namespace quire::cuda
