#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "model/build.h"
#include "quire/engine.h"

namespace quire {

class Profiler;
class ThreadPool;

// A model's files, and then its programs.
class OpenedModel {
 public:
  OpenedModel(std::filesystem::path folder, const EngineOptions& options);

  const ModelSpec& spec() const { return spec_; }
  const Weights& weights() const { return *weights_; }
  const Program& program() const { return ranks_.front(); }
  const AdapterTargets& adapter_targets() const { return adapter_targets_; }

  // `layout` comes without its precision and its shard.
  BuiltModel build(const EngineOptions& options, BuildOptions layout, int rank) const;

  // Fails if the checkpoint has a tensor that the model has no place for. Returns the skipped modules.
  std::set<std::string> write(const BuiltModel& built, WeightSink& sink);

  // Those two for all ranks, on a new backend. On the CPU if there is a pool.
  std::unique_ptr<Backend> load(const EngineOptions& options, const BuildOptions& layout,
                                const BackendOptions& device, const std::shared_ptr<ThreadPool>& pool,
                                Profiler* profiler);

 private:
  std::filesystem::path folder_;
  ModelSpec spec_;
  std::unique_ptr<Weights> weights_;
  std::vector<Program> ranks_;
  AdapterTargets adapter_targets_;
};

}  // namespace quire
