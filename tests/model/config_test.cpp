#include "model/config.h"

#include <map>

#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::IsEmpty;
using testing::Pointwise;

// `fields` are those after model_type. A later key replaces an earlier one.
ModelSpec read(const std::string& fields, const std::string& generation_config = "") {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "llama")" + (fields.empty() ? "" : ", " + fields) + "}");
  if (!generation_config.empty()) folder.write("generation_config.json", generation_config);
  return read_model_spec(folder.path());
}

ModelSpec read_shape(const std::string& name) {
  return read_model_spec(std::filesystem::path(QUIRE_SOURCE_DIR) / "models" / name);
}

TEST(ModelConfig, AbsentKeysHaveTheDefaultsOfTransformers) {
  const ModelSpec config = read(R"("num_key_value_heads": null, "rope_scaling": null)");
  EXPECT_THAT((std::vector{config.vocab_size, config.hidden_size, config.layers[0].mlp.size,
                           static_cast<int>(config.layers.size()), config.layers[0].attention.query_heads,
                           config.layers[0].attention.kv_heads, config.layers[0].attention.head_dim,
                           config.max_positions}),
              ElementsAre(32000, 4096, 11008, 32, 32, 32, 128, 2048));
  EXPECT_EQ(config.norm_epsilon, 1e-6f);
  EXPECT_FLOAT_EQ(config.layers.back().attention.positions.rope_frequencies.at(32), 0.01f);
  EXPECT_FALSE(config.tied_embeddings);
  EXPECT_EQ(config.declared_type, ElementType::kFloat32);
  EXPECT_THAT(config.eos_tokens, ElementsAre(2));
}

TEST(ModelConfig, AnExplicitHeadSizeNeedNotFollowFromTheHiddenSize) {
  const ModelSpec config = read(R"("hidden_size": 100, "num_attention_heads": 6, "head_dim": 24)");
  EXPECT_EQ(config.layers[0].attention.head_dim, 24);
  EXPECT_EQ(config.layers.back().attention.positions.rope_frequencies.size(), 12);
}

TEST(ModelConfig, ReadsBothNamesOfTheType) {
  EXPECT_EQ(read(R"("torch_dtype": "float16")").declared_type, ElementType::kFloat16);
  EXPECT_EQ(read(R"("dtype": "bfloat16")").declared_type, ElementType::kBFloat16);
}

TEST(ModelConfig, ReadsBothSpellingsOfRope) {
  for (
      const std::string rope :
      {R"("rope_theta": 256, "rope_scaling": {"type": "linear", "factor": 2})",
       R"("rope_theta": 256, "rope_scaling": {"rope_type": "linear", "factor": 2})",
       R"("rope_parameters": {"rope_type": "linear", "rope_theta": 256, "factor": 2}, "rope_scaling": null)"}) {
    const ModelSpec config = read(R"("head_dim": 8, )" + rope);
    EXPECT_THAT(config.layers.back().attention.positions.rope_frequencies,
                ElementsAre(0.5, 0.125, 0.03125, 0.0078125))
        << rope;
    EXPECT_EQ(config.max_positions, 4096);
  }
}

TEST(ModelConfig, ScalesLlama3RopeAsTransformersDoes) {
  // Frequencies 13 to 19 from transformers 5.17: two that stay, three that are blended, two that are slowed.
  const std::vector<float> expected = {0.00483942125f,  0.00321144611f,  0.00129054801f, 0.000429556705f,
                                       9.70828623e-05f, 1.94616387e-05f, 1.29147675e-05f};
  const std::vector<float> all =
      read_shape("llama-3.2-1b").layers.back().attention.positions.rope_frequencies;
  ASSERT_EQ(all.size(), 32);
  EXPECT_THAT(std::vector(all.begin() + 13, all.begin() + 20), Pointwise(FloatEq(), expected));
}

TEST(ModelConfig, YarnLengthensTheContextThatItWasTrainedFor) {
  const ModelSpec config = read(R"("model_type": "qwen3", "max_position_embeddings": 40960,
      "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768})");
  EXPECT_EQ(config.max_positions, 131072);
  EXPECT_FLOAT_EQ(config.layers.back().attention.positions.rope_magnitude, 1.13862944f);
}

TEST(ModelConfig, MistralHasAWindowUnlessItIsNull) {
  const auto window = testing::Field(&LayerSpec::attention, testing::Field(&AttentionSpec::window, 4096));
  EXPECT_THAT(read(R"("model_type": "mistral")").layers, testing::Each(window));
  EXPECT_EQ(read(R"("model_type": "mistral", "sliding_window": null)").layers.back().attention.window, 0);
}

TEST(ModelConfig, TellsBaichuansApartByTheirShapes) {
  const auto name = [](const std::string& fields) {
    return read(R"("model_type": "baichuan", )" + fields).name;
  };
  EXPECT_EQ(name(R"("max_position_embeddings": 4096)"), "Baichuan 1 with RoPE");
  EXPECT_EQ(name(R"("vocab_size": 125696, "model_max_length": 4096)"), "Baichuan 2 with RoPE");
  EXPECT_EQ(name(R"("hidden_size": 5120, "model_max_length": 4096)"), "Baichuan 1 with ALiBi");
  EXPECT_EQ(name(R"("hidden_size": 5120, "vocab_size": 125700, "max_position_embeddings": 4096)"),
            "Baichuan 2 with ALiBi");
}

TEST(ModelConfig, AWrapperGivesWhatItsTextModelLeavesOut) {
  const ModelSpec model = read(R"("model_type": "gemma3", "torch_dtype": "bfloat16", "eos_token_id": [1, 106],
      "text_config": {"hidden_size": 2560, "rope_scaling": {"rope_type": "linear", "factor": 8}})");
  EXPECT_EQ(model.hidden_size, 2560);
  EXPECT_EQ(model.declared_type, ElementType::kBFloat16);
  EXPECT_THAT(model.eos_tokens, ElementsAre(1, 106));
  EXPECT_EQ(model.max_positions, 131072);
  EXPECT_EQ(model.layers[4].attention.positions.rope_frequencies[0], 1);
  EXPECT_EQ(model.layers[5].attention.positions.rope_frequencies[0], 0.125);
}

std::vector<float> last_frequencies(const std::string& fields) {
  return read(fields).layers.back().attention.positions.rope_frequencies;
}

TEST(ModelConfig, Gemma3sScalingKeepsTheThetaOfItsFullLayers) {
  EXPECT_THAT(last_frequencies(R"("model_type": "gemma3_text", "num_hidden_layers": 6, "head_dim": 4,
      "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 256}},
      "rope_scaling": {"rope_type": "linear", "factor": 2})"),
              ElementsAre(0.5, 0.03125));
}

TEST(ModelConfig, Gemma4HasBothSpellingsOfRope) {
  for (const std::string key : {"rope_parameters", "rope_scaling"}) {
    EXPECT_THAT(
        last_frequencies(R"("model_type": "gemma4_text", "num_hidden_layers": 1, "global_head_dim": 4, ")" +
                         key + R"(": {"full_attention": {"rope_theta": 256}})"),
        ElementsAre(1, 0.0625));
  }
}

TEST(ModelConfig, NullRopeParametersAreTheFamilys) {
  for (const std::string type : {R"("model_type": "gpt_oss")", R"("model_type": "ministral3")"}) {
    EXPECT_EQ(last_frequencies(type + R"(, "rope_parameters": null)"), last_frequencies(type));
  }
}

TEST(ModelConfig, AScalingMayStandBesideParametersWhoseThetaItKeeps) {
  const std::string both = R"("head_dim": 4, "rope_parameters": {"rope_theta": 256}, )";
  for (const char* scaling : {R"("rope_theta": 256, "rope_scaling": {"type": "linear", "factor": 2})",
                              R"("rope_scaling": {"type": "linear", "factor": 2, "rope_theta": 256})"}) {
    EXPECT_THAT(last_frequencies(both + scaling), ElementsAre(0.5, 0.03125));
  }
}

TEST(ModelConfig, JoinsTheEndTokensOfBothFiles) {
  EXPECT_THAT(read(R"("eos_token_id": 7)", R"({"eos_token_id": [9, 7, 8]})").eos_tokens,
              ElementsAre(7, 8, 9));
  EXPECT_THAT(read(R"("eos_token_id": [4, 5])", R"({"eos_token_id": 6})").eos_tokens, ElementsAre(4, 5, 6));
  EXPECT_THAT(read("", R"({"eos_token_id": 6})").eos_tokens, ElementsAre(6));
  EXPECT_THAT(read(R"("eos_token_id": null)").eos_tokens, IsEmpty());
  EXPECT_THAT(read(R"("eos_token_id": [-1, 32000, 4294967298, 18446744073709551615])").eos_tokens, IsEmpty());
}

TEST(ModelConfig, RefusesWhatWouldRunWrongly) {
  const std::map<std::string, std::string> causes = {
      {R"("model_type": "gemma")",
       R"(model_type is "gemma", but only baichuan, bert, gemma3, gemma3_text, )"},
      {R"("model_type": "chatglm")", "ends in -hf"},
      {R"("model_type": "qwen2", "architectures": ["LlamaForCausalLM"])", "only Qwen2ForCausalLM"},
      {R"("is_causal": false)", "only causal"},
      {R"("model_type": "mistral", "layer_types": ["full_attention"])", "each of the 32 layers"},
      {R"("model_type": "qwen3", "num_hidden_layers": 1, "layer_types": ["linear_attention"])",
       "layer_types"},
      {R"("model_type": "qwen2", "num_hidden_layers": 1, "layer_types": ["sliding_attention"])",
       "window in use"},
      {R"("model_type": "mistral", "sliding_window": 0)", "sliding_window"},
      {R"("model_type": "glm", "partial_rotary_factor": 2)", "even number of a head's 128"},
      {R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "one RoPE for all layers"},
      {R"("model_type": null)", "model_type is missing"},
      {R"("architectures": ["LlamaForTokenClassification"])", "only LlamaForCausalLM"},
      {R"("hidden_act": "gelu")", "hidden_act"},
      {R"("attention_bias": 1)", "attention_bias"},
      {R"("mlp_bias": true)", "mlp_bias"},
      {R"("quantization": {"bits": 4})", "quantization is MLX's"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", R"(rope_scaling.type is "dynamic")"},
      {R"("rope_parameters": {"rope_type": "longrope"})", "each of the 64 rotated pairs"},
      {R"("model_type": "qwen4_exp")", R"(model_type is "qwen4_exp")"},
      {R"("model_type": "gemma3")", "text_config"},
      {R"("model_type": "mistral3", "text_config": {"model_type": "mistral3"})", "text_config.model_type"},
      {R"("model_type": "gemma3_text", "attn_logit_softcapping": 50)", "a cap on attention's scores"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "only causal"},
      {R"("model_type": "gemma4_text", "use_bidirectional_attention": "all")", "only causal"},
      {R"("model_type": "gemma4_text", "hidden_activation": "relu")", "hidden_activation"},
      {R"("model_type": "gemma4_text", "num_kv_shared_layers": 28)", "has KV for layer 5"},
      {R"("model_type": "gemma4_text", "per_layer_config": {"30": {}})", "names no layer"},
      {R"("model_type": "gemma4_text", "per_layer_config": {"05": {"sliding_window": 4}})", "cannot differ"},
      {R"("model_type": "gemma4_text", "enable_moe_block": true)", "num_experts is missing"},
      {R"("model_type": "gemma4_text", "rope_parameters": {"rope_theta": 5})", "under full_attention"},
      {R"("model_type": "gemma3_text", "rope_parameters": {"rope_theta": 5})", "under full_attention"},
      {R"("model_type": "gemma4_text", "rope_parameters": {"full_attention": {"rope_theta": 5}})",
       "sliding_attention.rope_theta is missing"},
      {R"("model_type": "gemma3_text", "rope_parameters": {"sliding_attention": 5})", "must be an object"},
      {R"("rope_parameters": {"rope_theta": 1e6}, "rope_scaling": {"type": "yarn", "factor": 4})",
       "rope_scaling would discard it"},
      {R"("per_layer_config": {"1": {"sliding_window": 4}})", "per_layer_config is not supported"},
      {R"("model_type": "qwen3_5_text", "output_gate_type": "sigmoid")", "output_gate_type"},
      {R"("model_type": "qwen3_next", "num_experts_per_tok": 32)", "with the shared expert"},
      {R"("model_type": "gpt_oss", "swiglu_limit": 10)", "swiglu_limit"},
      {R"("model_type": "mixtral", "num_experts_per_tok": 9)", "from 1 to 8"},
      {R"("model_type": "qwen3_5_text", "num_hidden_layers": 3)", "at least one layer"},
      {R"("model_type": "qwen3_5_text", "linear_num_key_heads": 5)", "must divide linear_num_value_heads"},
      {R"("model_type": "smollm3", "no_rope_layers": [1])", "each of the 36 layers"},
      {R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is missing"},
      {R"("rope_scaling": 2)", "must be an object"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"("rope_theta": 0)", "rope_theta"},
      {R"("rope_theta": 1e-29, "rope_scaling": {"type": "linear", "factor": 1e-29})", "not finite"},
      {R"("rope_theta": 1, "rope_scaling": {"type": "yarn", "factor": 2})", "not finite"},
      {R"("head_dim": 33)", "must be even"},
      {R"("num_attention_heads": 4)", "head size is 1024"},
      {R"("num_attention_heads": 33)", "must divide hidden_size"},
      {R"("num_key_value_heads": 5)", "must divide num_attention_heads"},
      {R"("num_attention_heads": 0)", "from 1 to"},
      {R"("vocab_size": -1)", "vocab_size"},
      {R"("hidden_size": 4294971392)", "hidden_size"},
      {R"("hidden_size": 18446744073709551615)", "hidden_size"},
      {R"("num_hidden_layers": "32")", "whole number"},
      {R"("tie_word_embeddings": "yes")", "true or false"},
      {R"("torch_dtype": "int8")", "torch_dtype"},
      {R"("eos_token_id": "</s>")", "eos_token_id"},
      {R"("hidden_size": )", "not valid JSON"},
  };
  for (const auto& refusal : causes) {
    EXPECT_THAT([&] { read(refusal.first); }, fails_with("config.json: ", refusal.second)) << refusal.first;
  }
  EXPECT_THAT([] { read("", "{"); }, fails_with("generation_config.json", "not valid JSON"));
}

}  // namespace
}  // namespace quire
