#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace quire {

using ModelCheck = std::function<void(const std::filesystem::path&)>;

struct CheckpointSource {
  std::string model;  // As in EngineOptions.
  std::string revision = "main";
  bool with_weights = true;
  bool only_shape = false;  // Then a local config.json is enough, whatever GGUF files lie beside it.
  // Called if weights are about to be downloaded, on the folder that holds the other files, or on a GGUF file
  // that has only its header. It may throw.
  ModelCheck check;
};

// The folder or the GGUF file that holds the checkpoint. A hub model is first downloaded into the standard
// hub cache, with a progress bar on stderr, unless it is there already.
std::filesystem::path locate_checkpoint(const CheckpointSource& source);

}  // namespace quire
