#include "cli/bench_limits.h"

#include <fmt/format.h>

#include "backend/cpu/limits.h"
#include "backend/cuda_loader.h"
#include "backend/folds.h"
#include "base/machine.h"
#include "engine/model_folders.h"
#include "engine/model_options.h"
#include "model/config.h"

namespace quire::cli {
namespace {

constexpr std::array kKernelNames = {"QKV GEMM",     "output GEMM", "gate and up GEMM", "down GEMM",
                                     "other GEMMs",  "experts",     "attention",        "Gated DeltaNet",
                                     "norms",        "LM head",     "sampling",         "rest of a step",
                                     "between steps"};
static_assert(kKernelNames.size() == std::tuple_size_v<decltype(Profile::costs)>);

constexpr const char* kGpuMethod =
    "The tables are from a second run, timed by device events inside a graph made for each step. So the "
    "host's\n"
    "launches are not in them, and nor are the engine's own graphs or any overlap between operations.\n";

// The most that a device can do in a second.
struct Limits {
  bool on_cuda = false;
  double read_bytes = 0;
  double float_operations = 0;
  double int8_operations = 0;  // A GPU is given none to do.
  std::string text;
  std::string own_fields;  // As lines of a JSON object: those that only this kind of device has.
};

Limits measure_limits(const EngineOptions& options, ElementType dtype) {
  if (runs_on_cuda(options)) {
    const GpuLimits gpu = measure_gpu_limits();
    return {.on_cuda = true,
            .read_bytes = gpu.read_bytes,
            .float_operations = gpu.float_operations,
            .text = fmt::format("{}: memory {:.1f} GB/s, tensor cores {:.1f} TFLOP/s", gpu.name,
                                gpu.read_bytes / 1e9, gpu.float_operations / 1e12),
            .own_fields = fmt::format(R"("gpu": {:?})", gpu.name)};
  }
  const CpuLimits cpu = measure_cpu_limits(options.threads ? *options.threads : usable_cores(), dtype);
  return {
      .read_bytes = cpu.read_bytes,
      .float_operations = cpu.float_operations,
      .int8_operations = cpu.int8_operations,
      .text = fmt::format("{} thread(s) with {}: memory {:.1f} GB/s, floats {:.1f} GOP/s, int8 {:.1f} GOP/s",
                          cpu.threads, cpu.instruction_set, cpu.read_bytes / 1e9, cpu.float_operations / 1e9,
                          cpu.int8_operations / 1e9),
      .own_fields = fmt::format(R"("instruction_set": "{}",
  "threads": {},
  "int8_operations_per_second": {:.0f})",
                                cpu.instruction_set, cpu.threads, cpu.int8_operations)};
}

double seconds_of(const Cost& cost) { return std::chrono::duration<double>(cost.time).count(); }

std::string profile_line(const char* name, const Cost& cost, const Cost& total, std::int64_t steps,
                         const Limits& limits) {
  const double seconds = seconds_of(cost);
  std::string line = fmt::format("  {:<20}{:>10.3f}{:>8.2f}%", name, 1e3 * seconds / steps,
                                 100 * seconds / seconds_of(total));
  if (cost.bytes > 0 || cost.float_operations > 0) {
    double arithmetic_seconds = cost.float_operations / limits.float_operations;
    if (cost.int8_operations > 0) arithmetic_seconds += cost.int8_operations / limits.int8_operations;
    line +=
        fmt::format("{:>9.1f}{:>9.0f}%{:>9.1f}{:>9.0f}%", cost.bytes / seconds / 1e9,
                    100 * cost.bytes / seconds / limits.read_bytes,
                    (cost.float_operations + cost.int8_operations) / seconds / (limits.on_cuda ? 1e12 : 1e9),
                    100 * arithmetic_seconds / seconds);
  }
  return line + '\n';
}

std::string profile_table(const char* phase, const Profile& profile, const Limits& limits) {
  if (profile.steps == 0) return fmt::format("\n{}: no steps\n", phase);
  Cost total;
  for (const Cost& cost : profile.costs) total += cost;
  std::string table = fmt::format("\n{}: {} step(s) of {:.1f} rows\n", phase, profile.steps,
                                  static_cast<double>(profile.rows) / profile.steps);
  table += fmt::format("  {:<20}{:>10}{:>9}{:>9}{:>10}{:>9}{:>10}\n", "", "ms a step", "of time", "GB/s",
                       "of limit", limits.on_cuda ? "TFLOP/s" : "GOP/s", "of limit");
  for (std::size_t i = 0; i < kKernelNames.size(); ++i) {
    const auto kernel = static_cast<Kernel>(i);
    const Cost& cost = profile.costs[i];
    if (kernel < Kernel::kNorms && cost.time.count() == 0 && cost.bytes == 0)
      continue;  // The model lacks it.
    if (limits.on_cuda && kernel == Kernel::kSampling) continue;
    const char* name = limits.on_cuda && kernel == Kernel::kLmHead ? "LM head and sampling" : kKernelNames[i];
    table += profile_line(name, cost, total, profile.steps, limits);
  }
  return table + profile_line("all", total, total, profile.steps, limits);
}

struct Work {
  std::int64_t cache_bytes_per_token = 0;  // Without scales.
  std::int64_t per_token = 0;              // These three count operations.
  std::int64_t per_output = 0;  // Only the rows that need logits, or pooled rows, go through the last GEMMs.
  std::int64_t per_pair = 0;    // Of a query and a key.
};

Work work_of(const Program& program) {
  Work work;
  if (const LmHead* head = program.lm_head())
    work.per_output = 2 * weight_elements(program.weights[head->matrix]);
  std::int64_t* gemms = &work.per_token;
  for (const Op& op : program.ops) {
    if (std::holds_alternative<op::KeepOutputRows>(op) || std::holds_alternative<op::Pool>(op))
      gemms = &work.per_output;
    for (const ActiveMatrix& matrix : active_matrices(program, op)) *gemms += 2 * matrix.elements();
  }
  for (const op::Attention& op : program.ops_of<op::Attention>()) {
    const int element_bytes = is_coded(program.cache.format) ? 1 : bytes_of(program.dtype);
    if (!op.shape.reuses_kv)
      work.cache_bytes_per_token += 2 * op.shape.kv_heads * op.shape.head_dim * element_bytes;
    work.per_pair += 4 * op.shape.out_columns();
  }
  for (const op::EncoderAttention& op : program.ops_of<op::EncoderAttention>())
    work.per_pair += 4 * op.shape.columns();
  return work;
}

Program program_of(const EngineOptions& options, const std::filesystem::path& folder,
                   Quantization quantization) {
  const ModelSpec model = read_model_spec(options, folder);
  const auto weights = open_model_weights(options, folder, model);
  BuildOptions layout{.precision = precision_for(options, weights->main_type(), model.encoder.has_value())};
  layout.precision.weights = scheme_of(quantization);
  return build(model, *weights, layout).program;
}

}  // namespace

std::string profile_report(const EngineOptions& options, const Profile& prefill, const Profile* decode) {
  EngineOptions located = options;
  const Limits limits =
      measure_limits(options, program_of(options, locate_model(located), Quantization::kNone).dtype);
  return fmt::format("\nlimits of {}\n{}", limits.text, limits.on_cuda ? kGpuMethod : "") +
         profile_table("prefill", prefill, limits) + (decode ? profile_table("decode", *decode, limits) : "");
}

std::string limits_report(const EngineOptions& options) {
  check_options(options);
  EngineOptions located = options;
  const auto folder = locate_model(located);
  const Program stored = program_of(options, folder, Quantization::kNone);
  const Program int8 = program_of(options, folder, Quantization::kInt8);
  const Program int4 = program_of(options, folder, Quantization::kInt4);
  const auto by_quantization = [&](const auto& fold) {
    return fmt::format(R"({{"none": {}, "int8": {}, "int4": {}}})", fold(stored), fold(int8), fold(int4));
  };
  const Work work = work_of(stored);
  const Limits limits = measure_limits(options, stored.dtype);
  return fmt::format(
      R"({{
  {},
  "read_bytes_per_second": {:.0f},
  "float_operations_per_second": {:.0f},
  "quantized_checkpoint": {},
  "weight_bytes": {},
  "step_bytes": {},
  "cache_bytes_per_token": {},
  "operations_per_token": {},
  "further_operations_per_output": {},
  "attention_operations_per_pair": {}
}}
)",
      limits.own_fields, limits.read_bytes, limits.float_operations, stored.has_quantized_weights(),
      by_quantization(matrix_bytes), by_quantization(active_bytes), work.cache_bytes_per_token,
      work.per_token, work.per_output, work.per_pair);
}

}  // namespace quire::cli
