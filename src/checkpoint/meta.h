// Llama 1, Llama 2 and Code Llama as Meta released them: params.json, and a consolidated.NN.pth for each of
// the GPUs that the model was split over.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/meta_layout.h"
#include "checkpoint/weights.h"

namespace quire {

inline constexpr const char* kMetaFirstShard = "consolidated.00.pth";

// What the first shard says of the whole.
struct MetaShards {
  std::vector<std::string> files;
  std::uint64_t vocab_size = 0;
};
MetaShards describe_meta_shards(const std::filesystem::path& folder);

// Under transformers' names, but with the rows of Q and K in Meta's order, which is for interleaved RoPE.
std::unique_ptr<Weights> open_meta_weights(const std::filesystem::path& folder);

}  // namespace quire
