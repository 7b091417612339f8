// Models that embed or classify, and several models at once. The end-to-end tests compare with transformers.
#include "engine/memory_plan.h"
#include "tests/engine/tiny_pooling.h"
#include "tests/support/fails_with.h"

namespace quire {
namespace {

EngineOptions tiny_encoder(const std::string& architecture = "BertModel") {
  static std::map<std::string, TempFolder> folders;
  folders[architecture].write("config.json", R"({
    "model_type": "bert", "vocab_size": 200, "hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2,
    "num_attention_heads": 2, "max_position_embeddings": 100, "num_labels": 3, "architectures": [")" +
                                                 architecture + "\"]}");
  EngineOptions options = tiny_options();
  options.model = folders[architecture].path();
  return options;
}

EngineOptions embedding_with(const std::string& decoder) {
  EngineOptions options = tiny_options();
  options.model = decoder;
  options.task = Task::kEmbed;
  return options;
}

TEST(Pooling, AnInputHasTheSameBitsAloneAndInAnyBatch) {
  const PoolingRequest request = inputs_of({1, 100, 7, 33, 64, 2, 65, 19});
  for (EngineOptions options :
       {tiny_encoder(), tiny_encoder("BertForSequenceClassification"), embedding_with(tiny_options().model),
        embedding_with(tiny_hybrid_model()), embedding_with(tiny_mixed_model())}) {
    Engine alone(options);
    Vectors wanted;
    for (const PoolingInput& input : request.inputs)
      wanted.push_back(outputs_of(alone.pool({{input}})).at(0));
    EXPECT_EQ(std::ssize(wanted[0]), alone.info().output_size);
    EXPECT_NE(wanted[0], wanted[1]);
    options.threads = 2;
    for (const auto& [step_tokens, depth] : {std::pair(21, 0), {120, 1}, {512, 0}}) {
      options.max_num_batched_tokens = step_tokens;
      StepLoop engine(load_model(options), {.depth = depth});
      RequestHandle other = engine.pool(inputs_of({50, 3, 90}));
      EXPECT_EQ(outputs_of(engine.pool(request)), wanted) << options.model << " " << step_tokens;
    }
  }
}

TEST(Pooling, ADecoderReusesCachedPrefixes) {
  Engine engine(embedding_with(tiny_options().model));
  const Vectors first = outputs_of(engine.pool(inputs_of({70})));
  EXPECT_EQ(outputs_of(engine.pool(inputs_of({70}))), first);
  EXPECT_EQ(engine.stats().prefix_cache_hit_tokens, 64);
  EXPECT_EQ(engine.stats().prompt_tokens, 140);
  EXPECT_EQ(engine.stats().kv_cache_usage, 0);
}

TEST(Pooling, AnInputMayFillTheContextAndTheCache) {
  EngineOptions options = embedding_with(tiny_options().model);
  options.max_model_len = 64;
  options.kv_cache_memory_bytes = 64 * kTinyTokenBytes;
  Engine engine(options);
  EXPECT_EQ(outputs_of(engine.pool(inputs_of({64, 63, 64}))).size(), 3);
}

TEST(Pooling, AnEmbeddingIsCutBeforeItIsNormalized) {
  Engine engine(tiny_encoder());
  PoolingRequest request = inputs_of({9});
  request.use_activation = false;
  const std::vector<float> raw = outputs_of(engine.pool(request)).at(0);
  request.use_activation.reset();
  request.dimensions = 2;
  const float length = std::hypot(raw[0], raw[1]);
  EXPECT_THAT(outputs_of(engine.pool(request)).at(0),
              testing::Pointwise(testing::FloatEq(), std::vector{raw[0] / length, raw[1] / length}));
}

TEST(Pooling, RefusesWhatTheModelCannotTake) {
  Engine encoder(tiny_encoder());
  const auto pooling = [&](const PoolingRequest& request) {
    return [&encoder, request] { encoder.pool(request); };
  };
  EXPECT_THAT(pooling({}), fails_with("inputs must have from 1 to"));
  EXPECT_THAT(pooling(inputs_of({3, 0})), fails_with("inputs[1] must have at least one token"));
  EXPECT_THAT(pooling(inputs_of({101})), fails_with("100 tokens", "inputs[0] has 101"));
  EXPECT_THAT(pooling({{{.tokens = {200}}}}), fails_with("token id 200"));
  EXPECT_THAT(pooling({{{.tokens = {1, 2}, .token_types = {0, 2}}}}), fails_with("token types"));
  EXPECT_THAT(pooling({{{.tokens = {1, 2}, .token_types = {0}}}}), fails_with("token types"));
  EXPECT_THAT(pooling({{{.tokens = {1, 2}, .unpooled_tokens = 2}}}), fails_with("a token to pool"));
  EXPECT_THAT(pooling({.inputs = {{.tokens = {1}}}, .dimensions = 49}), fails_with("from 1 to 48"));
  EXPECT_THAT([&] { encoder.submit({.prompts = {{1}}}); }, fails_with("generates no text"));
  EXPECT_THAT([] { Engine(tiny_options()).pool(inputs_of({1})); }, fails_with("generates text"));

  EngineOptions options = tiny_encoder();
  options.num_speculative_tokens = 2;
  EXPECT_THAT([&] { load_model(options); }, fails_with("--num-speculative-tokens"));
  options.task = Task::kGenerate;
  EXPECT_THAT([&] { load_model(options); }, fails_with("BERT model cannot generate"));
}

TEST(SeveralModels, TakeTurnsAndKeepTheirBits) {
  const Request chat{.prompts = {random_tokens(30, 1)},
                     .sampling = {.seed = 1},
                     .max_tokens = 20,
                     .ignore_eos = true,
                     .logprobs = 2};
  Engine chat_alone(tiny_options());
  const Answer wanted = generate(chat_alone, chat);
  Engine encoder_alone(tiny_encoder());
  const Vectors vectors = outputs_of(encoder_alone.pool(inputs_of({100, 5})));

  std::vector<EngineOptions> options{tiny_options(), tiny_encoder()};
  options[0].threads = 2;
  std::vector<LoadedModel> models = load_models(options);
  StepLoop generator(std::move(models[0]));
  StepLoop encoder(std::move(models[1]));
  PoolingRequest bulk = inputs_of({100});
  bulk.inputs.resize(4096, bulk.inputs[0]);
  std::vector<RequestHandle> jobs;
  jobs.reserve(8);
  for (int job = 0; job < 8; ++job) jobs.push_back(encoder.pool(bulk));
  expect_same(generate(generator, chat), wanted);
  EXPECT_EQ(outputs_of(encoder.pool({.inputs = inputs_of({100, 5}).inputs, .tenant = "other"})), vectors);
  EXPECT_GT(encoder.stats().waiting_sequences, 0);
}

TEST(SeveralModels, AreRefusedWithTheSizesIfTheyDoNotFitTogether) {
  constexpr std::int64_t kGiB = 1 << 30;
  const std::vector<PlannedModel> plan{{"chat", 5 * kGiB, 2 * kGiB}, {"embedder", kGiB}};
  check_plan(plan, 8 * kGiB, "is free");
  EXPECT_THAT([&] { check_plan(plan, 7 * kGiB, "is free"); },
              fails_with("need 8", "only 7", "chat takes 5", "KV cache of 2", "embedder takes 1"));
}

TEST(SeveralModels, ShareWhatIsLeftEquallyUnlessOneWantsLess) {
  using Sizes = std::vector<std::int64_t>;
  EXPECT_EQ(share_cache_memory(Sizes{100, 0, 10, 100}, 90), (Sizes{40, 0, 10, 40}));
  EXPECT_EQ(share_cache_memory(Sizes{30, 20}, 90), (Sizes{30, 20}));
}

}  // namespace
}  // namespace quire
