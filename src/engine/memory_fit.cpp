#include "engine/memory_fit.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "backend/cuda_loader.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/size_text.h"
#include "model/llama.h"

namespace quire {
namespace {

// The weights' share of the room at which a flag is still worth naming: scratch memory and a cache need the
// rest.
constexpr double kComfortableShare = 0.95;

bool fits_well(std::int64_t bytes, std::int64_t room) { return bytes <= kComfortableShare * room; }

class Demand {
 public:
  Demand(std::span<const ModelToFit> models, bool on_cuda) : models_(models), on_cuda_(on_cuda) {}

  std::int64_t bytes(WeightFormat format) const {
    std::int64_t total = 0;
    for (const auto& [config, type] : models_) {
      total += weight_bytes(*config, on_cuda_ ? ElementType::kBFloat16 : type, format);
    }
    return total;
  }

  std::vector<std::string> quantizations_that_fit(std::int64_t room) const {
    std::vector<std::string> flags;
    for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt4}) {
      if (!fits_well(bytes(format), room)) continue;
      flags.push_back(fmt::format("--quantization int{} ({})", bits_of(format), size_text(bytes(format))));
    }
    return flags;
  }

  std::string advice(const std::vector<std::string>& flags) const {
    if (!flags.empty()) return fmt::format("they would fit with {}", fmt::join(flags, " or "));
    return fmt::format("even with --quantization int4 they take {}", size_text(bytes(WeightFormat::kInt4)));
  }

 private:
  std::span<const ModelToFit> models_;
  bool on_cuda_;
};

// The system hands out memory that it does not have, and kills the process only once that is used.
void check_host(const EngineOptions& options, const Demand& demand) {
  const std::int64_t weights = demand.bytes(format_of(options.quantization));
  const std::int64_t room = available_memory_bytes();
  if (weights > room) {
    fail("{}: the weights take {}, but only {} of memory is available; {}", options.model, size_text(weights),
         size_text(room), demand.advice(demand.quantizations_that_fit(room)));
  }
  if (options.kv_cache_memory_bytes > room - weights) {
    fail("--kv-cache-memory-bytes is {}, but the weights leave only {} of memory",
         size_text(*options.kv_cache_memory_bytes), size_text(room - weights));
  }
}

// A cache of a given size is not bound by --gpu-memory-utilization.
void check_gpu(const EngineOptions& options, const Demand& demand) {
  const std::int64_t weights = demand.bytes(format_of(options.quantization));
  const auto [free, total] = gpu_memory();
  const auto share = static_cast<std::int64_t>(options.gpu_memory_utilization * total);
  const std::int64_t room = options.kv_cache_memory_bytes ? free : std::min(free, share);
  if (weights <= room) return;

  std::vector<std::string> flags = demand.quantizations_that_fit(room);
  if (fits_well(weights, free)) flags.emplace_back("a larger --gpu-memory-utilization");
  if (flags.empty() && fits_well(weights, available_memory_bytes())) flags.emplace_back("--device cpu");
  const std::string limit =
      room < free ? fmt::format("--gpu-memory-utilization {} allows only", options.gpu_memory_utilization)
                  : "what is free is only";
  fail("{}: the weights take {}, but {} {} of the GPU's {}; {}", options.model, size_text(weights), limit,
       size_text(room), size_text(total), demand.advice(flags));
}

}  // namespace

bool runs_on_cuda(const EngineOptions& options) {
  return options.device == Device::kCuda || (options.device == Device::kAuto && has_nvidia_device());
}

void check_memory_fit(const EngineOptions& options, std::span<const ModelToFit> models) {
  const bool on_cuda = runs_on_cuda(options);
  (on_cuda ? check_gpu : check_host)(options, Demand(models, on_cuda));
}

}  // namespace quire
