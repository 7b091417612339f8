#include "engine/opened_model.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda_loader.h"
#include "backend/profiler.h"
#include "base/error.h"
#include "engine/memory_fit.h"
#include "engine/model_folders.h"
#include "engine/model_options.h"

namespace quire {

OpenedModel::OpenedModel(std::filesystem::path folder, const EngineOptions& options)
    : folder_(std::move(folder)),
      spec_(read_model_spec(options, folder_)),
      weights_(open_model_weights(options, folder_, spec_)) {}

BuiltModel OpenedModel::build(const EngineOptions& options, BuildOptions layout, int rank) const {
  layout.precision = precision_for(options, weights_->main_type(), spec_.encoder.has_value());
  layout.shard = {rank, ranks_for(spec_, options.tensor_parallel_size)};
  return quire::build(spec_, *weights_, layout);
}

std::unique_ptr<Backend> OpenedModel::load(const EngineOptions& options, const BuildOptions& layout,
                                           const BackendOptions& device,
                                           const std::shared_ptr<ThreadPool>& pool, Profiler* profiler) {
  const BuiltModel built = build(options, layout, 0);
  ranks_ = {built.program};
  for (int rank = 1; rank < built.program.shard.ranks; ++rank)
    ranks_.push_back(build(options, layout, rank).program);
  adapter_targets_ = built.adapter_targets;
  if (options.dtype == DType::kAuto && program().dtype != weights_->main_type()) {
    spdlog::warn("The checkpoint is float32, which does not run on CUDA: rounding it to {}",
                 name_of(program().dtype));
  }
  const auto make = [&](const BackendOptions& chosen) {
    return pool ? make_cpu_backend(program(), chosen, pool) : make_cuda_backend(ranks_, chosen);
  };
  auto backend = profiler ? profiler->make_backend(program(), device, !pool, make) : make(device);
  if (const auto skipped = write(built, *backend); !skipped.empty()) {
    spdlog::info("Skipping the checkpoint's {}: only its text model runs", fmt::join(skipped, ", "));
  }
  backend->prepare();
  return backend;
}

// One that is left over means that the config describes another model than the weights are for.
std::set<std::string> OpenedModel::write(const BuiltModel& built, WeightSink& sink) {
  built.load(*weights_, sink);
  const auto [skipped, names] = sort_unread(spec_.tensors, weights_->unread());
  if (names.empty()) return skipped;
  fail(
      "{}: the {} that its config describes has no place for {} of the checkpoint's tensors, such as {:?}; "
      "correct the config, or remove tensors that are no part of the model",
      folder_.string(), spec_.name, names.size(), names.front().substr(0, 200));
}

}  // namespace quire
