#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace quire {

struct ModelConfig;

struct CheckpointSource {
  std::string model;  // A folder, or a Hugging Face name.
  std::string revision = "main";
  bool with_weights = true;
  // If set, it sees the config before any weights are downloaded, and may throw. It is not called otherwise.
  std::function<void(const ModelConfig&)> check;
};

// The folder that holds the checkpoint. A hub model is first downloaded into the standard hub cache,
// with a progress bar on stderr, unless it is there already.
std::filesystem::path locate_checkpoint(const CheckpointSource& source);

}  // namespace quire
