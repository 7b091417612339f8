// Models with recurrent state or experts. The tests of speculation, running ahead and late masks put them
// under more pressure, on the CPU.
#include "engine/state_budget.h"
#include "tests/engine/tiny_engine.h"
#include "tests/engine/tiny_requests.h"
#include "tests/support/fails_with.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

class HybridOrExperts : public OnEachDevice {
 protected:
  // The second choice starts from the first's prompt, and both replies do not fit at once. The model has one
  // attention layer, since a simulated GPU is slow.
  static void compare_under_load(const std::string& model, int cache_tokens) {
    Request pair = repetitive(20, 30, 2);
    pair.n = 2;
    pair.sampling.frequency_penalty = 0.1f;
    EngineOptions options = tiny_options(GetParam().device);
    options.attention_backend = GetParam().attention_backend;
    options.model = model;
    options.max_num_seqs = 2;
    options.max_model_len = 64;
    options.enable_prefix_caching = false;
    StepLoop plain(load_model(options), {.depth = 0});
    const std::vector<Answer> wanted = collect(plain.submit(pair));

    options.enable_prefix_caching = true;
    options.block_size = 16;
    options.max_num_batched_tokens = 9;
    options.kv_cache_memory_bytes = cache_tokens * kTinyTokenBytes / 2;
    for (const int drafts : {0, 3}) {
      options.num_speculative_tokens = drafts;
      StepLoop engine(load_model(options), {.depth = 1});
      const std::vector<Answer> answers = collect(engine.submit(pair));
      for (int choice = 0; choice < 2; ++choice) expect_same(answers[choice], wanted[choice]);
      EXPECT_EQ(answers[1].cached_tokens, 16);
      const EngineStats stats = engine.stats();
      EXPECT_GT(stats.preemptions, 0);
      EXPECT_EQ(stats.accepted_draft_tokens > 0, drafts > 0);
      EXPECT_EQ(stats.drafted_tokens > stats.accepted_draft_tokens, drafts > 0);
      EXPECT_EQ(engine.info().fingerprint, plain.info().fingerprint);
    }
  }
};
INSTANTIATE_ON_EACH_DEVICE(HybridOrExperts);

TEST_P(HybridOrExperts, AHybridGivesTheSameBitsUnderLoad) {
  compare_under_load(tiny_hybrid_model(2), 2 * 64);
}

TEST_P(HybridOrExperts, ExpertsGiveTheSameBitsUnderLoad) { compare_under_load(tiny_expert_model(1), 64); }

std::vector<Token> joined(std::initializer_list<std::vector<Token>> parts) {
  std::vector<Token> tokens;
  for (const std::vector<Token>& part : parts) tokens.insert(tokens.end(), part.begin(), part.end());
  return tokens;
}

std::vector<Token> message_of(int count, int seed) {
  std::vector<Token> tokens = random_tokens(count, seed);
  std::ranges::replace(tokens, kTinyEndToken, 1);
  tokens.back() = kTinyEndToken;
  return tokens;
}

TEST(Hybrid, TheNextTurnOfAConversationIsAPrefixHit) {
  EngineOptions options = tiny_options();
  options.model = tiny_hybrid_model();
  Engine engine(options);
  options.enable_prefix_caching = false;
  Engine uncached(options);
  const auto ask = [&](std::vector<Token> prompt) {
    Request request = repetitive(1, 70, 1);
    request.prompts = {std::move(prompt)};
    request.ignore_eos = true;
    Answer answer = generate(engine, request);
    expect_same(answer, generate(uncached, request));
    return answer;
  };
  const std::vector<Token> system = message_of(70, 1);
  const std::vector<Token> question = message_of(87, 2);
  const std::vector<Token> opening(6, 9);  // Of the reply's reasoning. It crosses a page boundary.
  const Answer reply = ask(joined({system, question, opening}));
  EXPECT_EQ(reply.cached_tokens, 0);

  EXPECT_EQ(ask(joined({system, question, opening, reply.tokens, message_of(9, 3)})).cached_tokens, 224);
  EXPECT_EQ(ask(joined({system, question, message_of(20, 4), message_of(9, 3)})).cached_tokens, 128);
  EXPECT_EQ(ask(joined({system, message_of(50, 5)})).cached_tokens, 64);
}

TEST(Hybrid, RunsAsManySequencesAsItsSlotsAllow) {
  EngineOptions options = tiny_options();
  options.model = tiny_hybrid_model();
  Request crowd = repetitive(20, 9, 1);
  crowd.n = 40;
  Engine roomy(options);
  const std::vector<Answer> wanted = collect(roomy.submit(crowd));

  options.kv_cache_memory_bytes = 128 * kTinyTokenBytes;
  options.max_num_seqs = 40;
  Engine cramped(options);
  EXPECT_LT(cramped.info().max_num_seqs, 20);
  const std::vector<Answer> answers = collect(cramped.submit(crowd));
  for (int choice = 0; choice < crowd.n; ++choice) expect_same(answers[choice], wanted[choice]);
}

// With the sizes of Qwen3.5-27B.
TEST(Hybrid, DividesTheCacheBetweenPagesAndSlots) {
  constexpr std::int64_t kMiB = 1 << 20;
  const auto choose = [](const EngineOptions& options, int mebibytes) {
    const CacheNeeds needs{.slot = 144 * kMiB,
                           .least_pages = 2 * kMiB,
                           .whole_context = options.max_model_len.value_or(262'144) * kMiB / 16};
    const auto [slots, sequences] =
        choose_state_budget(options, mebibytes * kMiB, needs, options.max_num_seqs.value_or(256));
    return std::pair(slots, sequences);
  };
  EXPECT_EQ(choose({}, 18'000), std::pair(62, 41));
  EXPECT_EQ(choose({}, 24'000), std::pair(52, 34));  // The whole context fits beside them.
  EXPECT_EQ(choose({}, 290), std::pair(2, 1));
  EXPECT_EQ(choose({.max_model_len = 262'144}, 18'000), std::pair(11, 7));
  EXPECT_EQ(choose({.max_num_seqs = 4}, 18'000), std::pair(62, 4));
  EXPECT_EQ(choose({.max_num_seqs = 64}, 18'000), std::pair(81, 64));
  EXPECT_EQ(choose({.max_num_seqs = 200}, 18'000), std::pair(93, 92));
  EXPECT_EQ(choose({.max_model_len = 4096, .max_num_seqs = 200}, 18'000), std::pair(123, 122));
  EXPECT_EQ(choose({.max_num_seqs = 4, .enable_prefix_caching = false}, 18'000), std::pair(4, 4));
  EXPECT_THAT([&] { choose({.kv_cache_memory_bytes = 289 * kMiB}, 289); },
              fails_with("needs at least 290.0 MiB", "takes 144.0 MiB", "--kv-cache-memory-bytes"));
}

}  // namespace
}  // namespace quire
