// Every backend, driven by the real executor, against a forward pass made of the reference kernels.
#include "backend/backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "kernels/reference/reference.h"
#include "model/llama.h"
#include "tests/support/on_each_device.h"
#include "tests/support/random_floats.h"

namespace quire {
namespace {

using reference::Floats;

constexpr int kTokens = 70;
constexpr int kPageTokens = 16;

// No size is a multiple of a tile, and the heads do not add up to the hidden size.
ModelConfig odd_config(bool tied) {
  ModelConfig config{.vocab_size = 301,
                     .hidden_size = 72,
                     .mlp_size = 104,
                     .layers = 2,
                     .query_heads = 6,
                     .kv_heads = 2,
                     .head_dim = 24,
                     .rms_norm_epsilon = 1e-5f,
                     .tied_embeddings = tied};
  for (int i = 0; i < config.head_dim / 2; ++i) config.rope_frequencies.push_back(std::pow(0.5f, i));
  return config;
}

AttentionShape shape_of(const ModelConfig& config) {
  return {config.query_heads, config.kv_heads, config.head_dim, kPageTokens};
}

Floats values_of(const Tensor& tensor) {
  Floats values(tensor.rows * tensor.columns);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = load_element(tensor.type, tensor.data.get(), i);
  return values;
}

Floats reference_logits(const ModelConfig& config, Weights& weights, std::span<const Token> tokens,
                        ElementType cache_type, WeightFormat format) {
  const int hidden = config.hidden_size;
  const AttentionShape shape = shape_of(config);
  const auto matrix = [&](const std::string& name, int rows, int columns) {
    Floats values = values_of(weights.matrix(name + ".weight", rows, columns));
    if (format == WeightFormat::kPlain) return values;
    return reference::quantized(values, columns,
                                name.starts_with("model.layers") ? format : WeightFormat::kInt8);
  };
  const auto norm = [&](const Floats& in, const std::string& name) {
    return reference::rms_norm(in, values_of(weights.vector(name + ".weight", hidden)),
                               config.rms_norm_epsilon);
  };
  const auto linear = [&](const Floats& in, const std::string& name, int rows, int columns) {
    return reference::linear(in, matrix(name, rows, columns), columns);
  };

  const Floats embedding = matrix("model.embed_tokens", config.vocab_size, hidden);
  Floats x;
  for (const Token token : tokens) std::copy_n(&embedding[token * hidden], hidden, std::back_inserter(x));
  const auto add = [&](const Floats& update) { std::ranges::transform(x, update, x.begin(), std::plus()); };
  for (int index = 0; index < config.layers; ++index) {
    const std::string layer = fmt::format("model.layers.{}.", index);
    Floats qkv = matrix(layer + "self_attn.q_proj", shape.out_columns(), hidden);
    for (const char* part : {"self_attn.k_proj", "self_attn.v_proj"}) {
      std::ranges::copy(matrix(layer + part, config.kv_heads * config.head_dim, hidden),
                        std::back_inserter(qkv));
    }
    const Floats attended =
        reference::attend(shape, reference::linear(norm(x, layer + "input_layernorm"), qkv, hidden),
                          rope_table(config, kTokens), cache_type);
    add(linear(attended, layer + "self_attn.o_proj", hidden, shape.out_columns()));
    const Floats normed = norm(x, layer + "post_attention_layernorm");
    const Floats gated = reference::swiglu(linear(normed, layer + "mlp.gate_proj", config.mlp_size, hidden),
                                           linear(normed, layer + "mlp.up_proj", config.mlp_size, hidden));
    add(linear(gated, layer + "mlp.down_proj", hidden, config.mlp_size));
  }
  return linear(norm(x, "model.norm"), config.tied_embeddings ? "model.embed_tokens" : "lm_head",
                config.vocab_size, hidden);
}

// The chunk [first, end) of one sequence, with an output at each position from `first_output` on.
Batch chunk_of(std::span<const Token> tokens, int first, int end, int first_output) {
  Batch batch{.slices = {{.tokens = end - first, .first_position = first}}, .page_ids = {3, 0, 4, 2, 1}};
  for (int position = first; position < end; ++position) {
    batch.tokens.push_back(tokens[position]);
    if (position < first_output) continue;
    batch.output_rows.push_back(position - first);
    batch.samples.push_back({.given_token = position, .top_logprobs = 1});
  }
  return batch;
}

class Backends : public OnEachDevice {
 protected:
  static void expect_reference_logprobs(ElementType weight_type, ElementType precision, bool tied,
                                        float tolerance, MatmulBackend matmul_backend = MatmulBackend::kAuto,
                                        bool deterministic = true,
                                        WeightFormat format = WeightFormat::kPlain) {
    const ModelConfig config = odd_config(tied);
    const auto weights = dummy_weights(weight_type);
    const BackendSpec spec{.precision = precision,
                           .attention = shape_of(config),
                           .layers = config.layers,
                           .hidden_size = config.hidden_size,
                           .mlp_size = config.mlp_size,
                           .vocab_size = config.vocab_size,
                           .max_context = kTokens,
                           .max_step_rows = 64,
                           .max_step_slices = 1,
                           .threads = 2,
                           .matmul_backend = matmul_backend,
                           .attention_backend = GetParam().attention_backend,
                           .deterministic = deterministic};
    const auto backend = on_cuda() ? make_cuda_backend(spec) : make_cpu_backend(spec);
    Llama llama(config, *weights, format, *backend);
    backend->allocate_cache(5, rope_table(config, kTokens));

    std::mt19937 random(1);
    std::vector<Token> tokens(kTokens);
    for (Token& token : tokens) token = random_int(random, 0, config.vocab_size - 1);
    const Floats logits = reference_logits(config, *weights, tokens, precision, format);

    // A chunk with no outputs, one with some (more than one block of logits), and a decode.
    int position = 9;
    for (const auto& [first, end] : {std::pair(0, 5), {5, kTokens - 1}, {kTokens - 1, kTokens}}) {
      const Batch batch = chunk_of(tokens, first, end, position);
      llama.forward(batch);
      for (const SampleResult& result : llama.sample()) {
        const SampleResult wanted =
            reference::sample(std::span(logits).subspan(position * config.vocab_size, config.vocab_size),
                              {.given_token = position, .top_logprobs = 1}, {});
        EXPECT_NEAR(result.logprob, wanted.logprob, tolerance) << "at " << position;
        EXPECT_NEAR(result.top_logprobs[0], wanted.top_logprobs[0], tolerance) << "at " << position;
        ++position;
      }
    }
    EXPECT_EQ(position, kTokens);
  }
};
INSTANTIATE_ON_EACH_DEVICE(Backends);

TEST_P(Backends, MatchTheReferenceInBFloat16) {
  expect_reference_logprobs(ElementType::kBFloat16, ElementType::kBFloat16, true, 0.06f);
}

TEST_P(Backends, MatchTheReferenceInFloat16) {
  expect_reference_logprobs(ElementType::kFloat16, ElementType::kFloat16, false, 0.008f);
}

TEST_P(Backends, MatchTheReferenceWhenCublasIsAskedFor) {
  expect_reference_logprobs(ElementType::kFloat16, ElementType::kFloat16, false, 0.008f,
                            MatmulBackend::kCublasLt, false);
}

// The CPU also rounds a product's inputs to 8 bits.
TEST_P(Backends, MatchTheReferenceWithQuantizedWeights) {
  for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt4}) {
    expect_reference_logprobs(ElementType::kBFloat16, ElementType::kFloat16, format == WeightFormat::kInt8,
                              on_cuda() ? 0.008f : 0.1f, MatmulBackend::kAuto, true, format);
  }
}

TEST_P(Backends, MatchTheReferenceWithFloat32Weights) {
  expect_reference_logprobs(ElementType::kFloat32, on_cuda() ? ElementType::kFloat16 : ElementType::kFloat32,
                            false, on_cuda() ? 0.012f : 1e-4f);
}

}  // namespace
}  // namespace quire
