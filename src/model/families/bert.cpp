#include <map>

#include "model/families.h"

namespace quire::families {
namespace {

Nonlinearity read_hidden_act(const Field& name) {
  const std::map<std::string, Nonlinearity> known{{"gelu", Nonlinearity::kGelu},
                                                  {"gelu_new", Nonlinearity::kTanhGelu},
                                                  {"gelu_pytorch_tanh", Nonlinearity::kTanhGelu},
                                                  {"relu", Nonlinearity::kRelu}};
  const auto found = known.find(name.as<std::string>());
  if (found == known.end())
    name.refuse_value("only gelu, gelu_new, gelu_pytorch_tanh and relu are supported");
  return found->second;
}

void describe_bert(const Field& config, ModelSpec& model) {
  config["position_embedding_type"].refuse_unless("absolute", "only absolute positions are supported");
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    config[key].refuse_unless(false, "only the encoder is supported");
  }
  const AttentionSpec& heads = model.layers.front().attention;
  if (heads.head_dim > kMaxEncoderHeadDim) {
    config["num_attention_heads"].refuse_value("an encoder's head size must be at most {}",
                                               kMaxEncoderHeadDim);
  }
  model.norm_epsilon = config["layer_norm_eps"].positive(1e-12);
  EncoderSpec& encoder = model.encoder.emplace();
  encoder.token_types = config["type_vocab_size"].count(2, kMaxTokenTypes);
  encoder.activation = read_hidden_act(config["hidden_act"]);
  config["max_position_embeddings"].in_range(2, kMaxEncoderPositions);
  config["hidden_size"].in_range(1, kMaxEncoderWidth);

  const bool is_bert = config["model_type"] == "bert";
  model.name = is_bert ? "BERT" : "RoBERTa";
  if (!is_bert) encoder.positionless_token = config["pad_token_id"].in_range(0, model.max_positions - 2);
  model.max_positions -= encoder.first_position();
  model.tensors.prefix = is_bert ? "bert." : "roberta.";
  model.tensors.other_prefixes = {""};
  model.tensors.landmark = "embeddings.word_embeddings.weight";
  model.tensors.other_heads = {"cls", "classifier", "lm_head"};
  model.tensors.harmless = {"embeddings.position_ids", "pooler.dense.weight", "pooler.dense.bias"};
}

}  // namespace

Family bert() {
  constexpr const char* kDefaults = R"({
      "vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
      "num_attention_heads": 12, "max_position_embeddings": 512, "hidden_act": "gelu", "pad_token_id": 1})";
  return {{{"bert", "BertForMaskedLM", kDefaults},
           {"roberta", "RobertaForMaskedLM", kDefaults},
           {"xlm-roberta", "XLMRobertaForMaskedLM", kDefaults}},
          describe_bert};
}

}  // namespace quire::families
