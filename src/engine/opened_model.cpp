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

std::unique_ptr<Backend> OpenedModel::load(const EngineOptions& options, BuildOptions layout,
                                           const BackendOptions& device,
                                           const std::shared_ptr<ThreadPool>& pool, Profiler* profiler) {
  const ElementType stored = weights_->main_type();
  layout.precision = precision_for(options, stored, spec_.encoder.has_value());
  if (options.dtype == DType::kAuto && layout.precision.dtype != stored) {
    spdlog::warn("The checkpoint is float32, which does not run on CUDA: rounding it to {}",
                 name_of(layout.precision.dtype));
  }
  BuiltModel built;
  const int ranks = ranks_for(spec_, options.tensor_parallel_size);
  for (int rank = 0; rank < ranks; ++rank) {
    layout.shard = {rank, ranks};
    built = build(spec_, *weights_, layout);
    ranks_.push_back(built.program);
  }
  const auto make = [&](const BackendOptions& chosen) {
    return pool ? make_cpu_backend(program(), chosen, pool) : make_cuda_backend(ranks_, chosen);
  };
  auto backend = profiler ? profiler->make_backend(program(), device, !pool, make) : make(device);
  built.load(*weights_, *backend);
  refuse_unread_tensors();
  backend->prepare();
  return backend;
}

// One that is left over means that the config describes another model than the weights are for.
void OpenedModel::refuse_unread_tensors() const {
  const auto [skipped, names] = sort_unread(spec_.tensors, weights_->unread());
  if (!skipped.empty()) {
    spdlog::info("Skipping the checkpoint's {}: only its text model runs", fmt::join(skipped, ", "));
  }
  if (names.empty()) return;
  fail(
      "{}: the {} that its config describes has no place for {} of the checkpoint's tensors, such as {:?}; "
      "correct the config, or remove tensors that are no part of the model",
      folder_.string(), spec_.name, names.size(), names.front().substr(0, 200));
}

}  // namespace quire
