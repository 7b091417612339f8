// The target configs: a checkpoint's small JSON files, and the file of --config.
#include <algorithm>
#include <cmath>

#include "checkpoint/weight_files.h"
#include "cli/settings.h"
#include "model/adapter_config.h"
#include "model/config.h"
#include "serving/generation_defaults.h"
#include "tests/fuzz/harness.h"
#include "text/chat_template.h"

namespace quire::fuzz {
namespace {

// What the executor takes on trust.
void check_model(const ModelSpec& model) {
  check(std::min({model.vocab_size, model.hidden_size, model.max_positions}) > 0 && !model.layers.empty(),
        "each size is positive");
  check(std::ranges::any_of(model.layers, &LayerSpec::owns_kv), "a layer has KV");
  for (const auto& [attention, mlp, gated_delta, experts] : model.layers) {
    check(!experts || (experts->top_k <= experts->count && experts->routing().chosen() <= kMaxChosenExperts),
          "a token's experts exist, and are few enough");
    check(!gated_delta || gated_delta->value_heads % gated_delta->key_heads == 0,
          "key heads are shared evenly");
    check(!attention.kv_layer || model.layers.at(*attention.kv_layer).owns_kv(), "shared KV has an owner");
    check(std::min({experts ? experts->size : mlp.size, attention.query_heads, attention.kv_heads,
                    attention.head_dim}) > 0,
          "each size is positive");
    check(attention.positions.head_dim() == attention.head_dim, "each pair has a frequency");
    for (const float frequency : attention.positions.rope_frequencies) {
      check(std::isfinite(frequency * model.max_positions), "each angle is finite");
    }
    check(std::isfinite(attention.positions.rope_magnitude), "RoPE's magnitude is finite");
  }
  for (const Token token : model.eos_tokens) check(token >= 0 && token < model.vocab_size, "ends are tokens");
}

bool read_configs(std::string_view input) {
  const auto files =
      sections_of(input, {"config.json", "generation_config.json", "params.json",
                          "model.safetensors.index.json", "tokenizer_config.json", "special_tokens_map.json",
                          "added_tokens.json", "quire.json", kAdapterConfig});
  put_files(files);
  bool all_read = !files.empty();
  const auto read_if = [&](const char* name, const std::function<void()>& read) {
    if (files.contains(name) && !reads(read)) all_read = false;
  };
  const auto read_model = [] { check_model(read_model_spec(folder())); };
  read_if("config.json", read_model);
  read_if("params.json", read_model);
  read_if("generation_config.json", [] { serving::read_generation_defaults(folder()); });
  read_if("model.safetensors.index.json", [] { find_complete_listing(folder()); });
  read_if("tokenizer_config.json", [] { ChatTemplate::load(folder(), std::nullopt); });
  read_if("quire.json", [] { cli::read_options(folder() / "quire.json"); });
  read_if(kAdapterConfig, [] {
    const AdapterConfig config = read_adapter_config(folder());
    const std::string module = "model.layers.0.self_attn.q_proj";
    check(config.rank_of(module) >= 1 && config.rank_of(module) <= config.max_rank,
          "a rank is within the largest");
    check(std::isfinite(config.scale_of(module)), "a scale is finite");
  });
  return all_read;
}

const Target kConfigs("configs", read_configs, Syntax::kJson);

}  // namespace
}  // namespace quire::fuzz
