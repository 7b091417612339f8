#include "model/gguf_layout.h"

#include <fmt/format.h>

#include <array>

namespace quire {

TensorLayout gguf_layout(const ModelSpec& model, std::string_view architecture) {
  // The converter reorders their queries and keys for a RoPE that pairs neighbours, as GLM-4's always does.
  constexpr std::array<std::string_view, 5> kInterleaved{"baichuan", "chatglm", "llama", "mistral3",
                                                         "smollm3"};
  TensorLayout layout;
  layout.mlp_norm = model.tensors.mlp_norm;
  layout.interleaved_rope = std::ranges::count(kInterleaved, architecture) > 0;
  layout.rotated_channels = model.tensors.rotated_channels;
  layout.harmless = {"rope_freqs.weight"};  // The config has these.
  if (architecture == "phi3")
    layout.harmless.insert({"rope_factors_short.weight", "rope_factors_long.weight"});
  for (int index = 0; index < std::ssize(model.layers); ++index) {
    if (!model.layers[index].attention.kv_layer) continue;
    for (const char* unused : {"attn_k", "attn_v", "attn_k_norm"}) {
      layout.harmless.insert(fmt::format("blk.{}.{}.weight", index, unused));
    }
  }
  return layout;
}

}  // namespace quire
