// An engine with a tiny random model, and ways to read its results whole.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "engine/step_loop.h"
#include "quire/engine.h"
#include "tests/support/random_floats.h"
#include "tests/support/temp_folder.h"

namespace quire {

inline constexpr int kTinyVocab = 200;
inline constexpr Token kTinyEndToken = 2;
inline constexpr int kTinyTokenBytes = 2 * 2 * 2 * 64 * 2;  // Layers, K and V, heads, head size, bfloat16.

inline EngineOptions tiny_options(Device device = Device::kCpu) {
  static const TempFolder folder;
  folder.write("config.json", R"({
    "architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16", "eos_token_id": 2,
    "vocab_size": 200, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "max_position_embeddings": 1024})");
  return {.model = folder.path(),
          .load_format = LoadFormat::kDummy,
          .device = device,
          .threads = 1,
          .kv_cache_memory_bytes = 4096 * kTinyTokenBytes,
          .num_speculative_tokens = 0,
          .kernel_tuning_seconds = 0};
}

// The tiny model's first layer alone, since random weights follow from their names. It often agrees.
inline std::string tiny_draft_model() {
  static const TempFolder folder;
  folder.write("config.json", R"({
    "model_type": "llama", "dtype": "bfloat16", "vocab_size": 200, "hidden_size": 64, "intermediate_size": 96,
    "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
    "max_position_embeddings": 64})");
  return folder.path();
}

// The tiny model, or its first layer, with a window.
inline std::string tiny_windowed_model(int layers, int window) {
  static std::map<std::pair<int, int>, TempFolder> folders;
  const TempFolder& folder = folders[{layers, window}];
  folder.write("config.json", R"({
    "model_type": "mistral", "dtype": "bfloat16", "vocab_size": 200, "hidden_size": 64, "intermediate_size": 96,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "max_position_embeddings": 1024,
    "num_hidden_layers": )" + std::to_string(layers) +
                                  R"(, "sliding_window": )" + std::to_string(window) + "}");
  return folder.path();
}

// One full layer and then three with a window, so it has twice the tiny model's KV bytes for each token.
inline std::string tiny_mixed_model() {
  static const TempFolder folder;
  folder.write("config.json", R"({
    "model_type": "qwen2", "dtype": "bfloat16", "vocab_size": 200, "hidden_size": 128, "intermediate_size": 96,
    "num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 1024, "eos_token_id": 2,
    "num_hidden_layers": 4, "use_sliding_window": true, "max_window_layers": 1, "sliding_window": 21})");
  return folder.path();
}

// Gated DeltaNet and attention by turns. Four layers have the tiny model's KV bytes for each token. Half of a
// cache goes to slots, of which each takes about as much as 10 tokens.
inline std::string tiny_hybrid_model(int layers = 4) {
  static std::map<int, TempFolder> folders;
  folders[layers].write("config.json", R"({
    "model_type": "qwen3_5_text", "dtype": "bfloat16", "vocab_size": 200, "hidden_size": 64, "eos_token_id": 2,
    "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
    "max_position_embeddings": 1024, "full_attention_interval": 2, "linear_num_key_heads": 1,
    "linear_num_value_heads": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
    "num_hidden_layers": )" + std::to_string(layers) +
                                           "}");
  return folders[layers].path();
}

// The tiny model, or its first layer, with experts.
inline std::string tiny_expert_model(int layers = 2) {
  static std::map<int, TempFolder> folders;
  folders[layers].write("config.json", R"({
    "model_type": "qwen3_moe", "dtype": "bfloat16", "vocab_size": 200, "hidden_size": 64, "eos_token_id": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "max_position_embeddings": 1024,
    "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": true,
    "num_hidden_layers": )" + std::to_string(layers) +
                                           "}");
  return folders[layers].path();
}

// As Gemma 4 E2B: its last two layers read the KV of the two before them. Like the next, it has the tiny
// model's KV bytes for each token, half of them in layers with a window.
inline std::string tiny_shared_kv_model() {
  static const TempFolder folder;
  folder.write("config.json", R"({
    "model_type": "gemma4_text", "dtype": "bfloat16", "vocab_size": 200, "hidden_size": 64, "eos_token_id": 2,
    "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64,
    "global_head_dim": 128, "max_position_embeddings": 1024, "sliding_window": 21, "num_hidden_layers": 5,
    "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 200,
    "tie_word_embeddings": false, "final_logit_softcapping": 30, "layer_types": [
      "sliding_attention", "sliding_attention", "full_attention", "sliding_attention", "full_attention"]})");
  return folder.path();
}

// gpt-oss: sinks, experts with biases, and a window in the first of its two layers.
inline std::string tiny_sink_model() {
  static const TempFolder folder;
  folder.write("config.json", R"({
    "model_type": "gpt_oss", "dtype": "bfloat16", "vocab_size": 200, "hidden_size": 64, "eos_token_id": 2,
    "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 2,
    "sliding_window": 21, "num_local_experts": 4, "num_experts_per_tok": 2})");
  return folder.path();
}

inline std::vector<Token> random_tokens(int count, int seed) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = random_int(random, 0, kTinyVocab - 1);
  return tokens;
}

struct Answer {
  std::vector<Token> tokens;
  std::vector<float> logprobs;  // The prompt's and the output's, each followed by its top ones.
  std::optional<FinishReason> finish;
  int cached_tokens = 0;

  void add(const ScoredToken& token) {
    logprobs.push_back(token.logprob);
    for (const Candidate& candidate : token.top) logprobs.push_back(candidate.logprob);
  }
};

// Takes a Generation or a RequestHandle.
std::vector<Answer> collect(auto&& generation) {
  std::vector<Answer> answers;
  while (!generation.done()) {
    for (const Update& update : generation.next(std::chrono::seconds(1))) {
      answers.resize(std::max<std::size_t>(answers.size(), update.choice + 1));
      Answer& answer = answers[update.choice];
      answer.cached_tokens += update.cached_tokens;
      for (const ScoredToken& token : update.prompt) answer.add(token);
      if (update.token) {
        answer.tokens.push_back(update.token->id);
        answer.add(*update.token);
      }
      answer.finish = update.finish;
    }
  }
  return answers;
}

inline Answer generate(Engine& engine, const Request& request) {
  return collect(engine.submit(request)).at(0);
}

inline Answer generate(StepLoop& engine, const Request& request, const OutputConstraints& constraints = {}) {
  return collect(engine.submit(request, constraints)).at(0);
}

inline void expect_same(const Answer& got, const Answer& wanted) {
  EXPECT_EQ(got.tokens, wanted.tokens);
  EXPECT_EQ(got.logprobs, wanted.logprobs);
}

}  // namespace quire
