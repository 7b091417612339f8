// A checkpoint that is to take the place of a running model's.
#pragma once

#include <filesystem>
#include <string>

#include "engine/loaded_model.h"
#include "engine/opened_model.h"

namespace quire {

// The sizes and times of a folder's weight files, which tell without reading them that they have been saved
// again.
std::string stamp_of_weights(const std::filesystem::path& folder);

class NewWeights {
 public:
  // Reads no tensor. Fails unless a fresh start on the folder would run the very program that `model` runs.
  NewWeights(const LoadedModel& model, const std::filesystem::path& folder, LoadFormat format);

  // One of these may follow, and returns the fingerprint. The first reads every tensor and fails where the
  // second would, or if a weight is not finite. It does not touch the model, so it may run beside its steps.
  std::string rehearse();
  std::string write();

 private:
  std::string load_into(WeightSink& sink);

  const LoadedModel* model_;
  std::filesystem::path folder_;
  EngineOptions options_;
  OpenedModel opened_;
  BuiltModel built_;
};

}  // namespace quire
