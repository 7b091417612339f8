#include <deque>

#include "tests/engine/tiny_files.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

EngineOptions with_adapters(EngineOptions options) {
  options.block_size = 16;
  options.max_num_seqs = 4;
  for (const int seed : {1, 2, 3})
    options.lora_modules[std::to_string(seed)] = tiny_adapter(options.model, 3 * seed, seed);
  return options;
}

Request request_for(const std::string& adapter, int max_tokens = 30) {
  return {.prompts = {random_tokens(20, 1)},
          .sampling = {.seed = 1},
          .max_tokens = max_tokens,
          .ignore_eos = true,
          .logprobs = 1,
          .adapter = adapter};
}

using Adapters = OnEachDevice;

TEST_P(Adapters, TakeTurnsInFewSlotsWithTheBitsThatTheyHaveAlone) {
  const EngineOptions options = tiny_options(GetParam().device);
  const int length = on_cuda() ? 2 : 30;
  std::vector<EngineOptions> engines{options};
  if (!on_cuda()) {
    engines.emplace_back(options).model = tiny_hybrid_model();
    engines.emplace_back(options).draft_model = tiny_draft_model();
    engines.emplace_back(options).kv_cache_memory_bytes = 96 * kTinyTokenBytes;
  }
  for (EngineOptions& crowded : engines) {
    crowded.max_loras = 2;
    StepLoop engine(load_model(with_adapters(crowded)), {.depth = 1});
    std::map<std::string, Answer> alone;
    for (const std::string name : {"", "1", "2", "3"}) {
      const Answer answer = generate(engine, request_for(name, length));
      EXPECT_EQ(answer.cached_tokens, 0) << "a prefix is shared with " << name;
      for (const auto& [other, theirs] : alone) EXPECT_NE(answer.logprobs, theirs.logprobs);
      alone[name] = answer;
    }
    engine.halt([](StepLoop::Halted& loop) { loop.forget_device(); });
    std::deque<std::pair<std::string, RequestHandle>> open;
    for (const std::string name : {"3", "", "1", "2", "3", "1"})
      open.emplace_back(name, engine.submit(request_for(name, length)));
    engine.set_running(true);
    for (auto& [name, handle] : open) expect_same(collect(handle).at(0), alone[name]);
    EXPECT_GT(engine.stats().prefix_cache_hit_tokens, 0);
  }
}

TEST(AdapterRegistry, ARequestKeepsItsAdapterWhenThatIsReplacedOrUnloaded) {
  const EngineOptions options = with_adapters(tiny_options());
  StepLoop engine(load_model(options));
  AdapterRegistry& registry = *engine.model().adapters;
  const Answer first = generate(engine, request_for("1"));
  const Answer second = generate(engine, request_for("2"));

  engine.halt([](StepLoop::Halted&) {});
  RequestHandle before = engine.submit(request_for("1"));
  registry.load("1", options.lora_modules.at("2"));
  RequestHandle after = engine.submit(request_for("1"));
  EXPECT_TRUE(registry.unload("1"));
  EXPECT_THROW(engine.submit(request_for("1")), InvalidRequest);
  engine.set_running(true);
  expect_same(collect(before).at(0), first);
  expect_same(collect(after).at(0), second);
}

INSTANTIATE_ON_EACH_DEVICE(Adapters);

}  // namespace
}  // namespace quire
