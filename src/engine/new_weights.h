// A checkpoint that is to take the place of a running model's.
#pragma once

#include <filesystem>
#include <string>

#include "engine/loaded_model.h"
#include "engine/opened_model.h"

namespace quire {

class NewWeights {
 public:
  // Reads no tensor. Fails unless a fresh start on the folder would run the very program that `model` runs.
  NewWeights(const LoadedModel& model, const std::filesystem::path& folder, LoadFormat format);

  // One of these may follow. The first reads every tensor and fails where the second would, or if a weight is
  // not finite. It does not touch the model, so it may run beside its steps. The second returns the
  // fingerprint.
  void rehearse();
  std::string write();

 private:
  const LoadedModel* model_;
  std::filesystem::path folder_;
  EngineOptions options_;
  OpenedModel opened_;
  BuiltModel built_;
};

}  // namespace quire
