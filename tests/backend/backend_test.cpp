// Every backend, on a Program that build() has made, against a forward pass made of the reference kernels.
#include "backend/backend.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/host_data.h"
#include "checkpoint/quantize.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/reference/reference.h"
#include "model/cache_groups.h"
#include "tests/support/mixed_weights.h"
#include "tests/support/on_each_device.h"
#include "tests/support/quantize_whole.h"
#include "tests/support/random_floats.h"
#include "tests/support/small_model.h"

namespace quire {
namespace {

using reference::Floats;

constexpr int kVocabulary = 301;
constexpr int kTokens = 70;
constexpr int kPageTokens = 16;
constexpr int kTablePages = 5;

// No size is a multiple of a tile, and the heads do not add up to the hidden size.
ModelSpec odd_model(bool tied = true) {
  ModelSpec model = small_model(kVocabulary, 72, std::vector(2, small_layer(6, 2, 24, 104)));
  model.tied_embeddings = tied;
  return model;
}

Floats reference_logits(const ModelSpec& model, Weights& weights, std::span<const Token> tokens,
                        ElementType cache_type, const std::optional<Scheme>& scheme) {
  const int hidden = model.hidden_size;
  const auto matrix = [&](const std::string& name, int rows, int columns) {
    const Tensor stored = weights.matrix(name + ".weight", rows, columns);
    return floats_of(scheme ? quantize(stored, name.starts_with("model.layers") ? *scheme : kInt8Scheme)
                            : stored);
  };
  const auto norm = [&](const Floats& in, const std::string& name) {
    return reference::rms_norm(in, floats_of(weights.vector(name + ".weight", hidden)), model.norm_epsilon);
  };
  const auto linear = [&](const Floats& in, const std::string& name, int rows, int columns) {
    return reference::linear(in, matrix(name, rows, columns), columns);
  };

  const Floats embedding = matrix("model.embed_tokens", model.vocab_size, hidden);
  Floats x;
  for (const Token token : tokens) std::copy_n(&embedding[token * hidden], hidden, std::back_inserter(x));
  const auto add = [&](const Floats& update) { std::ranges::transform(x, update, x.begin(), std::plus()); };
  for (int index = 0; const auto& [attention, mlp, gated_delta, experts] : model.layers) {
    const std::string layer = fmt::format("model.layers.{}.", index++);
    const AttentionShape shape{attention.query_heads, attention.kv_heads, attention.head_dim, kPageTokens};
    Floats qkv = matrix(layer + "self_attn.q_proj", shape.out_columns(), hidden);
    for (const char* part : {"self_attn.k_proj", "self_attn.v_proj"}) {
      std::ranges::copy(matrix(layer + part, shape.kv_heads * shape.head_dim, hidden),
                        std::back_inserter(qkv));
    }
    const Floats attended =
        reference::attend(shape, reference::linear(norm(x, layer + "input_layernorm"), qkv, hidden),
                          rope_table(attention.positions, kTokens), cache_type, {.window = attention.window});
    add(linear(attended, layer + "self_attn.o_proj", hidden, shape.out_columns()));
    const Floats normed = norm(x, layer + "post_attention_layernorm");
    const Floats gated = reference::activate(linear(normed, layer + "mlp.gate_proj", mlp.size, hidden),
                                             linear(normed, layer + "mlp.up_proj", mlp.size, hidden));
    add(linear(gated, layer + "mlp.down_proj", hidden, mlp.size));
  }
  return linear(norm(x, "model.norm"), model.tied_embeddings ? "model.embed_tokens" : "lm_head",
                model.vocab_size, hidden);
}

struct Case {
  ModelSpec model = odd_model();
  ElementType weight_type = ElementType::kFloat16;
  ElementType dtype = weight_type;
  std::optional<Scheme> quantization;
  bool with_cublas = false;
  MixedWeights::SchemeOf stored;
  bool rounds_activations = true;
};

class Backends : public OnEachDevice {
 protected:
  // With room for two sequences.
  void load(const Case& wanted) {
    weights = std::make_unique<MixedWeights>(wanted.weight_type, wanted.stored);
    built = build(wanted.model, *weights,
                  {.precision = {.dtype = wanted.dtype,
                                 .weights = wanted.quantization,
                                 .rounds_weights = on_cuda(),
                                 .rounds_activations = wanted.rounds_activations},
                   .page_tokens = kPageTokens,
                   .cache_windows = choose_cache_windows(wanted.model, kTokens, /*chunk=*/1)});
    const bool wgmma = GetParam().attention_backend == AttentionBackend::kWgmma;
    const BackendOptions options{
        .max_context = kTokens,
        .max_step_rows = 64,
        .max_step_slices = 2,
        .gemms = wanted.with_cublas ? GemmPreference::kCublasLt : GemmPreference::kAuto,
        .attention = wgmma ? AttentionPreference::kWgmma : AttentionPreference::kMma,
        .deterministic = !wanted.with_cublas};
    backend = on_cuda() ? make_cuda_backend({&built.program, 1}, options)
                        : make_cpu_backend(built.program, options, std::make_shared<ThreadPool>(2));
    built.load(*weights, *backend);
    backend->prepare();
    backend->allocate_cache({2 * kTablePages * built.program.cache.groups, kTokens});
  }

  // Adds tokens of a sequence from position `first` on, with an output at each from `first_output` on.
  void add_slice(Batch& batch, int sequence, std::span<const Token> tokens, int first,
                 int first_output) const {
    const int groups = built.program.cache.groups;
    batch.page_ids.resize(groups);
    batch.slices.push_back({static_cast<int>(batch.tokens.size()), static_cast<int>(tokens.size()), first,
                            static_cast<int>(batch.page_ids[0].size())});
    for (int group = 0; group < groups; ++group) {
      for (const int page : {3, 0, 4, 2, 1})
        batch.page_ids[group].push_back((2 * page + sequence) * groups + group);
    }
    for (int position = first; const Token token : tokens) {
      if (position++ >= first_output) batch.output_rows.push_back(static_cast<int>(batch.tokens.size()));
      batch.tokens.push_back(token);
    }
  }

  void expect_reference_logprobs(const Case& wanted, float tolerance) {
    load(wanted);
    std::mt19937 random(1);
    std::vector<Token> tokens(kTokens);
    for (Token& token : tokens) token = random_int(random, 0, kVocabulary - 1);
    const Floats logits = reference_logits(wanted.model, *weights, tokens, wanted.dtype, wanted.quantization);

    // A chunk with no outputs, one with some (more than one block of logits), and a decode.
    int position = 9;
    for (const auto& [first, end] : {std::pair(0, 5), {5, kTokens - 1}, {kTokens - 1, kTokens}}) {
      Batch batch;
      add_slice(batch, 0, std::span(tokens).subspan(first, end - first), first, position);
      Sampling sampling;
      for (const int row : batch.output_rows)
        sampling.rows.push_back({.given_token = first + row, .top_logprobs = 1});
      backend->forward(batch);
      backend->finish(sampling);
      for (const SampleResult& result : backend->wait()) {
        const SampleResult expected =
            reference::sample(std::span(logits).subspan(position * kVocabulary, kVocabulary),
                              {.given_token = position, .top_logprobs = 1}, {});
        EXPECT_NEAR(result.logprob, expected.logprob, tolerance) << "at " << position;
        EXPECT_NEAR(result.top_logprobs[0], expected.top_logprobs[0], tolerance) << "at " << position;
        ++position;
      }
    }
    EXPECT_EQ(position, kTokens);
  }

  // The sampled tokens and logprobs of two sequences, which swap rows in each step.
  std::vector<std::pair<Token, float>> generate(bool runs_ahead) {
    std::vector<std::pair<Token, float>> answers;
    const auto collect = [&] {
      for (const SampleResult& result : backend->wait()) answers.emplace_back(result.token, result.logprob);
    };
    for (int position = 0; position < 4; ++position) {
      if (position > 0 && !runs_ahead) collect();
      Batch batch;
      Sampling sampling;
      for (const int row : {0, 1}) {
        const Token token = position == 0 || runs_ahead ? row : answers.rbegin()[row].first;
        add_slice(batch, (row + position) % 2, {&token, 1}, position, 0);
        if (position > 0 && runs_ahead) batch.feeds.push_back({.row = row, .output = 1 - row});
        sampling.rows.push_back({.top_logprobs = 3, .temperature = 1, .noise_key = 2U * position + row});
      }
      backend->forward(batch);
      if (position > 0 && runs_ahead) collect();
      backend->finish(sampling);
    }
    collect();
    return answers;
  }

  std::unique_ptr<Weights> weights;
  BuiltModel built;
  std::unique_ptr<Backend> backend;
};
INSTANTIATE_ON_EACH_DEVICE(Backends);

TEST_P(Backends, MatchTheReferenceInBFloat16) {
  expect_reference_logprobs({.weight_type = ElementType::kBFloat16}, 0.06f);
}

TEST_P(Backends, MatchTheReferenceInFloat16) {
  expect_reference_logprobs({.model = odd_model(false)}, 0.008f);
}

TEST_P(Backends, MatchTheReferenceWhenCublasIsAskedFor) {
  expect_reference_logprobs({.model = odd_model(false), .with_cublas = true}, 0.008f);
}

// The CPU also rounds a GEMM's inputs to 8 bits, and without VNNI twice as coarsely for int4.
TEST_P(Backends, MatchTheReferenceWithQuantizedWeights) {
  for (const auto& [scheme, on_cpu] : {std::pair(kInt8Scheme, 0.1f), {kInt4Scheme, 0.2f}}) {
    expect_reference_logprobs(
        {odd_model(scheme == kInt8Scheme), ElementType::kBFloat16, ElementType::kFloat16, scheme},
        on_cuda() ? 0.008f : on_cpu);
  }
}

// The keys are plain. So are the second layer's gate and the LM head.
TEST_P(Backends, MatchTheReferenceWhereEachMatrixIsStoredInItsOwnWay) {
  expect_reference_logprobs({.model = odd_model(false),
                             .stored = by_word({{"embed", gguf_scheme(Code::kInt3, Subscale::kInt8)},
                                                {"q_proj", gguf_scheme(Code::kInt4, Subscale::kInt8)},
                                                {"v_proj", gguf_scheme(Code::kInt6, Subscale::kInt8)},
                                                {"o_proj", gguf_scheme(Code::kE4M3)},
                                                {"0.mlp.gate_proj", gguf_scheme(Code::kInt5)},
                                                {"up_proj", gguf_scheme(Code::kInt5)},
                                                {"down_proj", gguf_scheme(Code::kInt2, Subscale::kUint4)}}),
                             .rounds_activations = false},
                            on_cuda() ? 0.012f : 0.008f);
  EXPECT_EQ(built.program.ops_of<op::Linear>().size(), 6 + 7);
}

TEST_P(Backends, MatchTheReferenceWithFloat32Weights) {
  expect_reference_logprobs(
      {odd_model(false), ElementType::kFloat32, on_cuda() ? ElementType::kFloat16 : ElementType::kFloat32},
      on_cuda() ? 0.012f : 1e-4f);
}

TEST_P(Backends, MatchTheReferenceWhereLayersDifferInShapeWindowAndRope) {
  ModelSpec model = odd_model();
  model.layers = {small_layer(6, 2, 24, 104, 7), small_layer(3, 3, 10, 40), small_layer(4, 2, 24, 72),
                  small_layer(6, 2, 24, 104, 7)};
  model.layers[3].attention.positions.rope_frequencies[0] = 0.3f;
  expect_reference_logprobs({.model = model}, 0.012f);
  EXPECT_EQ(built.program.cache.groups, 2);
}

TEST_P(Backends, GiveTheSameBitsWhenAStepIsFedByTheOneBefore) {
  load({});
  EXPECT_EQ(generate(true), generate(false));
}

TEST_P(Backends, TakeNewWeightsInPlace) {
  for (const std::optional<Scheme>& scheme : {std::optional<Scheme>(), {kInt4Scheme}}) {
    const Case original{.quantization = scheme};
    load(original);
    const auto before = generate(false);

    Case other = original;  // Random weights follow from their names.
    other.model.tensors.prefix = "other.";
    const BuiltModel rebuilt = build(other.model, *weights, {.precision = {other.dtype, scheme}});
    rebuilt.load(*weights, *backend);
    const auto after = generate(false);
    EXPECT_NE(after, before);
    load(other);
    EXPECT_EQ(generate(false), after);
  }
}

}  // namespace
}  // namespace quire
