// op::Experts on every backend, in a model of one layer. Each sequence is one token, whose attention gives
// its own value, so the reference needs no more than GEMMs.
#include <fmt/format.h>

#include <set>

#include "backend/cpu/cpu_backend.h"
#include "backend/folds.h"
#include "checkpoint/quantize.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/support/mixed_weights.h"
#include "tests/support/on_each_device.h"
#include "tests/support/quantize_whole.h"
#include "tests/support/random_mixture.h"
#include "tests/support/small_model.h"

namespace quire {
namespace {

using reference::Floats;

constexpr int kSmallVocabulary = 30;
constexpr int kHidden = 44;
constexpr int kHeadDim = 16;
constexpr int kMostRows = 18;
constexpr ExpertsSpec kExperts{.count = 9, .top_k = 2, .size = 20, .shared_size = 20};
constexpr ElementType kType = ElementType::kFloat16;

using Quantized = std::optional<Scheme>;

class ExpertBackends : public OnEachDevice {
 protected:
  void load(const Quantized& scheme, StepTimes* times = nullptr) {
    ModelSpec model = small_model(kSmallVocabulary, kHidden, {small_layer(1, 1, kHeadDim, 0)});
    model.layers[0].experts = kExperts;
    built = build(model, *weights, {.precision = {kType, scheme, on_cuda()}, .page_tokens = 16});
    const BackendOptions options{.max_context = 16,
                                 .max_step_rows = kMostRows,
                                 .max_step_slices = kMostRows,
                                 .attention = AttentionPreference::kMma,
                                 .times = times};
    backend = on_cuda() ? make_cuda_backend({&built.program, 1}, options)
                        : make_cpu_backend(built.program, options, std::make_shared<ThreadPool>(2));
    built.load(*weights, *backend);
    backend->prepare();
    backend->allocate_cache({kMostRows + 1, 16});
  }

  // The logprob of token 0 after each of the first `outputs` of these tokens.
  Floats step(int first_token, int rows, int outputs) {
    Batch batch{.page_ids = {{}}};
    for (int row = 0; row < rows; ++row) {
      batch.tokens.push_back(first_token + row);
      batch.slices.push_back({row, 1, 0, row});
      batch.page_ids[0].push_back(row);
      if (row < outputs) batch.output_rows.push_back(row);
    }
    backend->forward(batch);
    backend->finish({.rows = std::vector(outputs, SampleRow{.given_token = 0, .top_logprobs = 0})});
    Floats logprobs;
    for (const SampleResult& result : backend->wait()) logprobs.push_back(result.logprob);
    return logprobs;
  }

  // For the tokens below `rows`. It also notes the experts that they choose.
  Floats reference_step(int rows, const Quantized& scheme) {
    const auto matrix = [&](const std::vector<std::string>& names, int outputs, int inputs,
                            const Quantized& as) {
      Floats values;
      for (const std::string& name : names) {
        const Tensor stored = weights->matrix(fmt::format("model.{}.weight", name), outputs, inputs);
        std::ranges::copy(floats_of(as ? quantize(stored, *as) : stored), std::back_inserter(values));
      }
      return values;
    };
    const auto norm = [&](const Floats& in, const std::string& name) {
      return reference::rms_norm(in, floats_of(weights->vector("model." + name + ".weight", kHidden)), 1e-5f);
    };
    reference::Mixture mixture{kHidden, kExperts.routing()};
    for (int expert = 0; expert <= kExperts.count; ++expert) {
      const std::string module = expert < kExperts.count ? fmt::format("layers.0.mlp.experts.{}.", expert)
                                                         : "layers.0.mlp.shared_expert.";
      mixture.experts.push_back(
          {matrix({module + "gate_proj", module + "up_proj"}, kExperts.size, kHidden, scheme),
           matrix({module + "down_proj"}, kHidden, kExperts.size, scheme)});
    }
    Floats router = matrix({"layers.0.mlp.gate"}, kExperts.count, kHidden, std::nullopt);
    std::ranges::copy(matrix({"layers.0.mlp.shared_expert_gate"}, 1, kHidden, std::nullopt),
                      std::back_inserter(router));
    const Floats table = matrix({"embed_tokens"}, kSmallVocabulary, kHidden, scheme ? kInt8Scheme : scheme);
    const Floats to_value = matrix({"layers.0.self_attn.v_proj"}, kHeadDim, kHidden, scheme);
    const Floats from_value = matrix({"layers.0.self_attn.o_proj"}, kHidden, kHeadDim, scheme);

    Floats logprobs;
    for (int token = 0; token < rows; ++token) {
      Floats x(table.begin() + token * kHidden, table.begin() + (token + 1) * kHidden);
      const auto add = [&](const Floats& update) {
        std::ranges::transform(x, update, x.begin(), std::plus());
      };
      add(reference::linear(reference::linear(norm(x, "layers.0.input_layernorm"), to_value, kHidden),
                            from_value, kHeadDim));
      const Floats normed = norm(x, "layers.0.post_attention_layernorm");
      const Floats scores = reference::linear(normed, router, kHidden);
      for (const auto& choice : reference::choose_experts(mixture, scores)) chosen.insert(choice.expert);
      add(reference::mix_experts(mixture, normed, scores));
      const Floats logits = reference::linear(norm(x, "norm"), table, kHidden);
      logprobs.push_back(reference::sample(logits, {.given_token = 0, .top_logprobs = 0}, {}).logprob);
    }
    return logprobs;
  }

  std::unique_ptr<Weights> weights = dummy_weights(kType);
  BuiltModel built;
  std::unique_ptr<Backend> backend;
  std::set<int> chosen;
};
INSTANTIATE_TEST_SUITE_P(Cpu, ExpertBackends, testing::Values(TestDevice{Device::kCpu}));
INSTANTIATE_TEST_SUITE_P(Cuda, ExpertBackends, testing::Values(TestDevice{Device::kCuda}));

// On CUDA, the steps in which all rows are outputs are graphs, and that of three rows is padded.
TEST_P(ExpertBackends, MatchTheReferenceWithTheSameBitsInAnyBatch) {
  // In the last, the shared expert is not stored like the others, and runs in an op of its own.
  const auto mixed = by_word({{"shared_expert.", gguf_scheme(Code::kInt8)},
                              {"shared_expert_gate", gguf_scheme(Code::kInt8)},
                              {"down_proj", gguf_scheme(Code::kInt6, Subscale::kInt8)},
                              {"experts.", gguf_scheme(Code::kInt4, Subscale::kInt8)}});
  for (const auto& [scheme, stored] :
       {std::pair<Quantized, MixedWeights::SchemeOf>(), {kInt4Scheme, nullptr}, {std::nullopt, mixed}}) {
    weights = std::make_unique<MixedWeights>(kType, stored);
    load(scheme);
    EXPECT_EQ(built.program.ops_of<op::Experts>().size(), stored ? 2 : 1);
    const Floats whole = step(0, kMostRows, kMostRows);
    const Floats wanted = reference_step(kMostRows, scheme);
    const bool rounds_to_bytes = !on_cuda() && (scheme || stored);
    for (int row = 0; row < kMostRows; ++row) {
      EXPECT_NEAR(whole[row], wanted[row], rounds_to_bytes ? 0.05f : 0.004f) << "row " << row;
    }
    EXPECT_EQ(step(0, 2, 0), Floats());
    EXPECT_EQ(step(7, 5, 1), Floats{whole[7]});
    EXPECT_EQ(step(4, 3, 3), Floats(&whole[4], &whole[7]));
  }
}

TEST_P(ExpertBackends, CountTheBytesOfTheChosenExpertsAlone) {
  StepTimes times;
  load(std::nullopt, &times);
  times.ops.resize(built.program.ops.size());
  step(0, 3, 3);
  reference_step(3, std::nullopt);
  ASSERT_LT(chosen.size(), 8);
  const int expert =
      on_cuda() ? 3 * 48 * 24 * 2 : 3 * kHidden * kExperts.size * 2;  // A GPU reads padding too.
  EXPECT_EQ(times.expert_bytes, std::ssize(chosen) * expert);

  const int dense = kSmallVocabulary + 4 * kHeadDim + kExperts.count + 1;
  EXPECT_EQ(active_bytes(built.program), (dense + 3 * 3 * kExperts.size) * kHidden * 2);
}

}  // namespace
}  // namespace quire
