#include "model/families.h"

namespace quire::families {
namespace {

void describe_llama(const Field& config, ModelSpec& model) {
  model.name = "Llama";
  config["mlp_bias"].refuse_unless(false, "only attention may have biases");
  const bool has_biases = config["attention_bias"].value_or(false);
  for (LayerSpec& layer : model.layers) layer.attention.qkv_bias = layer.attention.output_bias = has_biases;
  read_rope(config, model);
}

}  // namespace

Family llama() { return {{{"llama", "LlamaForCausalLM", R"({"eos_token_id": 2})"}}, describe_llama}; }

}  // namespace quire::families
