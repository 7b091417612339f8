#pragma once

#include <filesystem>
#include <memory>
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

  // On the CPU if there is a pool.
  std::unique_ptr<Backend> load(const EngineOptions& options, BuildOptions layout,
                                const BackendOptions& device, const std::shared_ptr<ThreadPool>& pool,
                                Profiler* profiler);

 private:
  void refuse_unread_tensors() const;

  std::filesystem::path folder_;
  ModelSpec spec_;
  std::unique_ptr<Weights> weights_;
  std::vector<Program> ranks_;
};

}  // namespace quire
