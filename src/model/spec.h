// A model as data. A family (family.h) makes one from config.json, and build() makes a Program of it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "backend/program.h"
#include "base/token.h"
#include "model/tensor_layout.h"

namespace quire {

// Each is several times what any published model has, and keeps a row's length within an int.
inline constexpr int kMaxVocabulary = 1 << 22;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxPositions = 1 << 26;
inline constexpr int kMaxLabels = 1 << 16;

// An encoder's tables of these are one vector each, whose length must fit an int too.
inline constexpr int kMaxEncoderPositions = 1 << 16;
inline constexpr int kMaxEncoderWidth = 1 << 14;
inline constexpr int kMaxTokenTypes = 256;

// Queries are multiplied by 1 + rate * ln(1 + floor(position / period)).
struct QueryGrowth {
  float rate = 0;
  int period = 1;
};

struct AttentionSpec {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;  // The tokens that a token sees, or 0 for all.
  PositionEncoding positions;
  bool qkv_bias = false;
  bool output_bias = false;
  bool sinks = false;
  bool output_gate = false;      // The result is multiplied by the sigmoid of one more projection.
  bool values_are_keys = false;  // As they are before their norm and RoPE.
  std::optional<int> kv_layer;   // An earlier layer of the same shape and window, whose KV it reads.
  QueryGrowth query_growth;

  bool qk_norm = false;        // RMSNorm of each query and key head, before RoPE. These two need it:
  bool value_norm = false;     // The same for values, with no weight.
  std::optional<float> scale;  // Of the scores, in place of 1 / sqrt(head_dim).
};

struct MlpSpec {
  int size = 0;  // 0 if the layer has only experts.
};

// See kernels/experts.h.
struct ExpertsSpec {
  int count = 0;
  int top_k = 0;
  int size = 0;
  bool renormalize = true;
  int shared_size = 0;  // Of an expert that every token takes, if there is one.
  bool biases = false;  // The router's too.

  // A wider shared expert runs as several, and the last is padded with zeros.
  Routing routing() const { return {count, top_k, renormalize, ceil_div(shared_size, size)}; }
};

// Each half adds to the residual what it makes of the residual's RMSNorm.
struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;
  std::optional<GatedDeltaShape> gated_delta;  // In place of the attention.
  std::optional<ExpertsSpec> experts;          // Beside an MLP, they work as Gemma 4's do.

  bool owns_kv() const { return !gated_delta && !attention.kv_layer; }

  void replace_mlp(const ExpertsSpec& replacement) {
    mlp = {};
    experts = replacement;
  }
};

// BERT's kind of model. It adds learned positions to its embeddings, attends both ways, has biases
// throughout, no gate in its MLP, and a LayerNorm after each sum. Of a LayerSpec it uses the heads and the
// MLP's size.
struct EncoderSpec {
  int token_types = 0;
  Nonlinearity activation = Nonlinearity::kGelu;
  // RoBERTa gives this token its id as its position, and counts the others from one more on.
  std::optional<Token> positionless_token;

  int first_position() const { return positionless_token ? *positionless_token + 1 : 0; }
};

struct DenseSpec {
  std::string folder;  // Of a module that has its own files. Empty, or it ends with a slash.
  std::string module;
  int outputs = 0;
  bool bias = true;
  Nonlinearity nonlinearity = Nonlinearity::kNone;
};

// In place of the LM head: how a sequence's last states become an embedding, or a logit for each label.
struct PoolerSpec {
  enum class Mode { kFirst, kLast, kMean, kMax };  // A decoder's is kLast.
  enum class Activation { kUnitLength, kSigmoid, kSoftmax };

  // The one label's logit is that of `yes` as the next token, less that of `no`.
  struct Answers {
    Token yes = 0;
    std::optional<Token> no;
  };

  Mode mode = Mode::kLast;
  std::optional<Token> skipped_padding;  // The last token is the last that is not this.
  std::vector<DenseSpec> dense;
  bool ranks_by_answer = false;
  std::optional<Answers> answers;   // Unless the files name them, the caller asks the tokenizer.
  std::vector<std::string> labels;  // None for an embedding.

  // The engine does the rest, as each request says.
  std::optional<int> dimensions;  // Those that it keeps by default.
  Activation activation = Activation::kUnitLength;
  bool activates = true;  // By default.

  bool takes_one_row() const { return mode == Mode::kFirst || mode == Mode::kLast; }
  int outputs(int hidden_size) const {
    if (ranks_by_answer) return 1;
    return dense.empty() ? hidden_size : dense.back().outputs;
  }
};

struct ModelSpec {
  std::string name;  // Of its family, for the log.
  int vocab_size = 0;
  int hidden_size = 0;
  float norm_epsilon = 0;
  std::vector<LayerSpec> layers;
  bool tied_embeddings = false;
  bool normalized_head = false;  // The LM head's rows are divided by their lengths.
  Activation activation;
  bool scaled_embeddings = false;      // By sqrt(hidden_size).
  bool normed_updates = false;         // What a half of a layer adds has an RMSNorm of its own.
  bool scaled_layers = false;          // Each layer ends by multiplying the residual by a weight.
  int layer_input_size = 0;            // Of the embedding that each layer takes in after its MLP, if it does.
  float logit_cap = 0;                 // See LmHead.
  std::optional<EncoderSpec> encoder;  // It needs a pooler.
  std::optional<PoolerSpec> pooler;
  TensorLayout tensors;
  std::optional<TensorLayout> adapter_tensors;  // transformers' layout, if the checkpoint has another.

  int max_positions = 0;
  // Fewer, which are the default context, if more need the user's word. `beyond_sure` tells the user why.
  std::optional<int> sure_positions;
  std::string beyond_sure;
  std::vector<float> long_rope_frequencies;  // If any, they serve a context beyond sure_positions throughout.

  ElementType declared_type = ElementType::kFloat32;  // What config.json says. Weight files know better.
  std::vector<Token> eos_tokens;

  bool has_recurrent_state() const {
    return std::ranges::any_of(layers, [](const LayerSpec& layer) { return layer.gated_delta.has_value(); });
  }
};

}  // namespace quire
