// Adapters on the CPU, and giving memory back.
#include "backend/cpu/cpu_backend.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "backend/folds.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/support/mixed_weights.h"
#include "tests/support/random_adapter.h"
#include "tests/support/small_model.h"

namespace quire {
namespace {

using Logprobs = std::vector<float>;

// No size is a multiple of a strip.
ModelSpec adapted_model() { return small_model(50, 40, std::vector(2, small_layer(3, 1, 10, 76))); }

class LoadedOnCpu {
 public:
  static constexpr int kLength = 7;  // Of each sequence.

  LoadedOnCpu(Weights& weights, BuildOptions options, int threads = 1,
              const ModelSpec& model = adapted_model(), int pages = 9) {
    options.page_tokens = 16;
    built = build(model, weights, options);
    backend = make_cpu_backend(built.program, {.max_context = 16, .max_step_rows = 64, .max_step_slices = 8},
                               std::make_shared<ThreadPool>(threads));
    built.load(weights, *backend);
    backend->prepare();
    backend->allocate_cache({pages, 16});
  }

  void write(int slot, const RandomAdapter& adapter) const {
    adapter.read(built.adapter_targets).write(slot, *backend);
  }

  // The same tokens under each adapter, with logprobs at the last two.
  std::vector<Logprobs> run(const std::vector<std::int32_t>& adapters, int first_page = 0,
                            int first_position = 0) const {
    Batch batch{.page_ids = {{}}, .adapters = adapters};
    for (int index = 0; index < std::ssize(adapters); ++index) {
      batch.slices.push_back({index * kLength, kLength, first_position, index});
      batch.page_ids[0].push_back(first_page + index);
      for (int token = 0; token < kLength; ++token) batch.tokens.push_back(token + first_position);
      for (const int back : {2, 1}) batch.output_rows.push_back((index + 1) * kLength - back);
    }
    backend->forward(batch);
    backend->finish(
        {.rows = std::vector(batch.output_rows.size(), SampleRow{.given_token = 0, .top_logprobs = 1})});
    std::vector<Logprobs> logprobs(adapters.size());
    for (int row = 0; const SampleResult& result : backend->wait()) {
      Logprobs& own = logprobs[row++ / 2];
      own.insert(own.end(), {result.logprob, result.top_logprobs[0]});
    }
    return logprobs;
  }

  BuiltModel built;
  std::unique_ptr<Backend> backend;
};

TEST(CpuAdapters, MatchTheMergedWeights) {
  const LoadedOnCpu model(*dummy_weights(ElementType::kFloat32), {.adapters = {2, 20}});
  const AdapterTargets& targets = model.built.adapter_targets;
  for (const RandomAdapter& adapter :
       {RandomAdapter(targets, 19, 1), RandomAdapter(targets, 2, 2, "v_proj")}) {
    model.write(1, adapter);  // The second replaces all of the first.
    MergedWeights merged(adapter);
    const auto near =
        testing::Pointwise(testing::FloatNear(1e-4f), LoadedOnCpu(merged, {}).run({kNoAdapter})[0]);
    const std::vector<Logprobs> logprobs = model.run({kNoAdapter, 1});
    EXPECT_THAT(logprobs[0], testing::Not(near));
    EXPECT_THAT(logprobs[1], near);
  }
}

TEST(CpuAdapters, GiveEachSequenceTheBitsThatItHasAloneAndTheBaseThoseOfAModelWithoutSlots) {
  const std::pair<Precision, MixedWeights::SchemeOf> cases[] = {
      {{ElementType::kBFloat16}, {}},
      {{ElementType::kFloat16, kInt4Scheme}, {}},
      {{ElementType::kBFloat16}, by_word({{"gate_proj", gguf_scheme(Code::kInt5)}})}};
  for (const auto& [precision, stored] : cases) {
    MixedWeights weights(precision.dtype, stored);
    const LoadedOnCpu crowded(weights, {.precision = precision, .adapters = {4, 40}}, 3);
    const LoadedOnCpu alone(weights, {.precision = precision, .adapters = {1, 16}});
    const AdapterTargets& targets = alone.built.adapter_targets;
    const RandomAdapter adapters[] = {{targets, 16, 1}, {targets, 5, 2, "mlp"}, {targets, 1, 3, "k_proj"}};
    std::map<int, Logprobs> wanted{
        {kNoAdapter, LoadedOnCpu(weights, {.precision = precision}).run({kNoAdapter})[0]}};
    for (int slot = 1; const RandomAdapter& adapter : adapters) {
      alone.write(0, adapter);
      wanted[slot] = alone.run({0})[0];
      EXPECT_NE(wanted[slot], wanted[kNoAdapter]);
      crowded.write(slot++, adapter);
    }
    const std::vector slots{2, 1, kNoAdapter, 3, 1, 2, kNoAdapter, 1};
    for (int index = 0; const Logprobs& got : crowded.run(slots)) EXPECT_EQ(got, wanted[slots[index++]]);
  }
}

std::int64_t resident_bytes() {
  std::int64_t all = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * getpagesize();
}

TEST(CpuResidence, GivesBackTheCacheAndThenTheWeightsAndTakesThemAgain) {
  constexpr int kPages = 512;
  const auto weights = dummy_weights(ElementType::kFloat32);
  const LoadedOnCpu model(*weights, {}, 1, small_model(32'000, 32, {small_layer(2, 2, 64, 16)}), kPages + 1);
  Backend& backend = *model.backend;
  const std::vector<std::int32_t> one{kNoAdapter};
  const auto after_zeros = model.run(one, 0, LoadedOnCpu::kLength);
  const auto first = model.run(one);
  EXPECT_NE(model.run(one, 0, LoadedOnCpu::kLength), after_zeros);
  for (int page = 0; page < kPages; page += 8) model.run(std::vector(8, kNoAdapter), page);

  const auto bytes_freed_by = [&](const Residence& residence) {
    const std::int64_t before = resident_bytes();
    backend.reside(residence);
    return before - resident_bytes();
  };
  EXPECT_GT(bytes_freed_by({Residence::Weights::kOnHost, false}), 0.7 * kPages * backend.memory().page_bytes);
  backend.reside({});
  EXPECT_EQ(model.run(one, 0, LoadedOnCpu::kLength), after_zeros);
  EXPECT_EQ(model.run(one), first);

  EXPECT_GT(bytes_freed_by({Residence::Weights::kDropped, true}), 0.7 * matrix_bytes(model.built.program));
  backend.reside({});
  EXPECT_THAT(model.run(one)[0], testing::Each(testing::FloatNear(-std::log(32'000.0f), 1e-4f)));
  model.built.load(*weights, backend);
  EXPECT_EQ(model.run(one), first);
}

}  // namespace
}  // namespace quire
