#include "cli/bench_limits.h"

#include <fmt/format.h>

#include "backend/cpu/limits.h"
#include "base/error.h"
#include "base/machine.h"
#include "checkpoint/model_config.h"
#include "engine/model_folders.h"
#include "model/llama.h"

namespace quire::cli {
namespace {

constexpr std::array kKernelNames = {
    "qkv product", "output product", "gate and up product", "down product", "attention", "norms",
    "head",        "sampling",       "rest of a step",      "between steps"};
static_assert(kKernelNames.size() == std::tuple_size_v<decltype(Profile::costs)>);

CpuLimits measure_limits(const EngineOptions& options) {
  return measure_cpu_limits(options.threads ? *options.threads : usable_cores());
}

double seconds_of(const Cost& cost) { return std::chrono::duration<double>(cost.time).count(); }

std::string profile_line(const char* name, const Cost& cost, const Cost& total, std::int64_t steps,
                         const CpuLimits& limits) {
  const double seconds = seconds_of(cost);
  std::string line = fmt::format("  {:<20}{:>10.3f}{:>8.2f}%", name, 1e3 * seconds / steps,
                                 100 * seconds / seconds_of(total));
  if (cost.bytes > 0) {
    const double arithmetic_seconds =
        cost.float_operations / limits.float_operations + cost.int8_operations / limits.int8_operations;
    line += fmt::format("{:>9.1f}{:>9.0f}%{:>9.1f}{:>9.0f}%", cost.bytes / seconds / 1e9,
                        100 * cost.bytes / seconds / limits.read_bytes,
                        (cost.float_operations + cost.int8_operations) / seconds / 1e9,
                        100 * arithmetic_seconds / seconds);
  }
  return line + '\n';
}

std::string profile_table(const char* phase, const Profile& profile, const CpuLimits& limits) {
  if (profile.steps == 0) return fmt::format("\n{}: no steps\n", phase);
  Cost total;
  for (const Cost& cost : profile.costs) total += cost;
  std::string table = fmt::format("\n{}: {} step(s) of {:.1f} rows\n", phase, profile.steps,
                                  static_cast<double>(profile.rows) / profile.steps);
  table += fmt::format("  {:<20}{:>10}{:>9}{:>9}{:>10}{:>9}{:>10}\n", "", "ms a step", "of time", "GB/s",
                       "of limit", "GOP/s", "of limit");
  for (std::size_t i = 0; i < kKernelNames.size(); ++i) {
    table += profile_line(kKernelNames[i], profile.costs[i], total, profile.steps, limits);
  }
  return table + profile_line("all", total, total, profile.steps, limits);
}

// A JSON object with the bytes for each value of --quantization.
std::string weight_sizes(const ModelConfig& config, ElementType type) {
  return fmt::format(
      R"({{"none": {}, "int8": {}, "int4": {}}})", weight_bytes(config, type, WeightFormat::kPlain),
      weight_bytes(config, type, WeightFormat::kInt8), weight_bytes(config, type, WeightFormat::kInt4));
}

int cache_element_bytes(const EngineOptions& options, ElementType checkpoint_type) {
  if (options.kv_cache_dtype == KvCacheDType::kInt8) return 1;
  if (options.dtype == DType::kAuto) return bytes_of(checkpoint_type);
  return options.dtype == DType::kFloat32 ? 4 : 2;
}

}  // namespace

std::string profile_report(const EngineOptions& options, const Profile& prefill, const Profile& decode) {
  const CpuLimits limits = measure_limits(options);
  return fmt::format(
             "\nlimits of {} thread(s) with {}: memory {:.1f} GB/s, floats {:.1f} GOP/s, int8 {:.1f} "
             "GOP/s\n",
             limits.threads, limits.instruction_set, limits.read_bytes / 1e9, limits.float_operations / 1e9,
             limits.int8_operations / 1e9) +
         profile_table("prefill", prefill, limits) + profile_table("decode", decode, limits);
}

std::string limits_report(const EngineOptions& options) {
  if (options.device == Device::kCuda)
    fail("--limits measures the CPU only: run tools/gpu-check for a GPU's");
  const bool dummy = options.load_format == LoadFormat::kDummy;
  const auto folder = locate_model(options);
  const ModelConfig config = read_model_config(folder);
  const ElementType type = dummy ? config.declared_type : open_weights(folder)->main_type();
  ModelConfig stepped = config;  // A step reads the head, but only a few rows of a separate embedding.
  stepped.tied_embeddings = true;
  const std::int64_t weights = weight_bytes(stepped, type, WeightFormat::kPlain) / bytes_of(type);
  // After the last layer's attention, only the rows that need logits go on.
  const std::int64_t late_weights =
      std::int64_t{config.hidden_size} *
      (config.query_heads * config.head_dim + 3 * config.mlp_size + config.vocab_size);

  const CpuLimits limits = measure_limits(options);
  return fmt::format(
      R"({{
  "instruction_set": "{}",
  "threads": {},
  "read_bytes_per_second": {:.0f},
  "float_operations_per_second": {:.0f},
  "int8_operations_per_second": {:.0f},
  "weight_bytes": {},
  "step_bytes": {},
  "cache_bytes_per_token": {},
  "operations_per_token": {},
  "further_operations_per_output": {},
  "attention_operations_per_pair": {}
}}
)",
      limits.instruction_set, limits.threads, limits.read_bytes, limits.float_operations,
      limits.int8_operations, weight_sizes(config, type), weight_sizes(stepped, type),
      2 * config.layers * config.kv_heads * config.head_dim * cache_element_bytes(options, type),
      2 * (weights - late_weights), 2 * late_weights,
      4 * config.layers * config.query_heads * config.head_dim);
}

}  // namespace quire::cli
