#include "engine/memory_fit.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "backend/folds.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/size_text.h"
#include "engine/model_options.h"
#include "model/partition.h"

namespace quire {
namespace {

// The weights' share of the room at which a flag is still worth naming: scratch memory and a cache need the
// rest.
constexpr double kComfortableShare = 0.95;

bool fits_well(std::int64_t bytes, std::int64_t room) { return bytes <= kComfortableShare * room; }

// On the fullest device.
class Demand {
 public:
  Demand(std::span<const ModelToFit> models, bool on_cuda, int gpus = 1)
      : models_(models), on_cuda_(on_cuda), gpus_(gpus) {}

  std::int64_t bytes(Quantization quantization) const {
    std::int64_t total = 0;
    for (const ModelToFit& model : models_) total += matrix_bytes(program_of(model, quantization));
    return total;
  }

  std::vector<std::string> quantizations_that_fit(std::int64_t room) const {
    if (is_quantized()) return {};
    std::vector<std::string> flags;
    for (const auto& [choice, name] :
         {std::pair(Quantization::kInt8, "int8"), {Quantization::kInt4, "int4"}}) {
      if (!fits_well(bytes(choice), room)) continue;
      flags.push_back(fmt::format("--quantization {} ({})", name, size_text(bytes(choice))));
    }
    return flags;
  }

  std::string advice(const std::vector<std::string>& flags) const {
    if (!flags.empty()) return fmt::format("they would fit with {}", fmt::join(flags, " or "));
    if (is_quantized()) return "take a checkpoint of the model with fewer bits a weight";
    return fmt::format("even with --quantization int4 they take {}", size_text(bytes(Quantization::kInt4)));
  }

 private:
  Program program_of(const ModelToFit& model, Quantization quantization) const {
    const BuildOptions options{.precision = {ElementType::kBFloat16, scheme_of(quantization), on_cuda_},
                               .shard = {0, ranks_for(*model.spec, gpus_)},
                               .adapters = model.adapters};
    return build(*model.spec, *model.weights, options).program;
  }

  bool is_quantized() const {
    return program_of(models_.front(), Quantization::kNone).has_quantized_weights();
  }

  std::span<const ModelToFit> models_;
  bool on_cuda_;
  int gpus_;
};

// The system hands out memory that it does not have, and kills the process only once that is used.
void check_host(const EngineOptions& options, const Demand& demand) {
  const std::int64_t weights = demand.bytes(options.quantization);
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

}  // namespace

void check_ranks(const EngineOptions& options, const ModelSpec& model) {
  const int ranks = options.tensor_parallel_size;
  if (ranks == 1) return;
  if (model.encoder) fail("--tensor-parallel-size is {}, but must be 1 for a {} model", ranks, model.name);
  const std::vector<int> allowed = allowed_ranks(model);
  if (std::ranges::count(allowed, ranks) == 0) {
    const LayerSpec& layer = model.layers.back();
    fail(
        "--tensor-parallel-size is {}, but a model of {} query heads, {} KV heads and {} MLP columns allows "
        "only {}",
        ranks, layer.attention.query_heads, layer.attention.kv_heads,
        layer.experts ? layer.experts->size : layer.mlp.size, fmt::join(allowed, ", "));
  }
  if (!runs_on_cuda(options)) {
    fail("--tensor-parallel-size is {}, but must be 1 on the CPU, where --threads shares the work", ranks);
  }
}

int ranks_for(const ModelSpec& model, int gpus) { return allowed_ranks(model, gpus).back(); }

// A cache of a given size is not bound by --gpu-memory-utilization.
void check_gpu_fit(const EngineOptions& options, std::span<const ModelToFit> models,
                   const GpuMemory& memory) {
  const auto bytes_with = [&](int gpus) { return Demand(models, true, gpus).bytes(options.quantization); };
  const int ranks = options.tensor_parallel_size;
  const std::int64_t weights = bytes_with(ranks);
  const auto [free, total, visible_gpus] = memory;
  const auto share = static_cast<std::int64_t>(options.gpu_memory_utilization * total);
  const std::int64_t room = options.kv_cache_memory_bytes ? free : std::min(free, share);
  if (weights <= room) return;

  const Demand demand(models, true, ranks);
  std::vector<std::string> flags = demand.quantizations_that_fit(room);
  for (const int gpus : allowed_ranks(*models.front().spec, std::min(visible_gpus, kMaxRanks))) {
    if (!fits_well(bytes_with(gpus), room)) continue;
    flags.insert(flags.begin(),
                 fmt::format("--tensor-parallel-size {} ({})", gpus, size_text(bytes_with(gpus))));
    break;
  }
  if (fits_well(weights, free)) flags.emplace_back("a larger --gpu-memory-utilization");
  if (flags.empty() && ranks == 1 && fits_well(weights, available_memory_bytes())) {
    flags.emplace_back("--device cpu");
  }
  const std::string limit =
      room < free ? fmt::format("--gpu-memory-utilization {} allows only", options.gpu_memory_utilization)
                  : "what is free is only";
  fail("{}: the weights take {}{}, but {} {} of the GPU's {}; {}", options.model, size_text(weights),
       ranks > 1 ? " on each GPU" : "", limit, size_text(room), size_text(total), demand.advice(flags));
}

std::int64_t weight_demand(const EngineOptions& options, std::span<const ModelToFit> models) {
  return Demand(models, runs_on_cuda(options), options.tensor_parallel_size).bytes(options.quantization);
}

void check_memory_fit(const EngineOptions& options, std::span<const ModelToFit> models) {
  if (runs_on_cuda(options)) return check_gpu_fit(options, models, gpu_memory(options.tensor_parallel_size));
  check_host(options, Demand(models, false));
}

}  // namespace quire
