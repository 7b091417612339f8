#include "model/build.h"

#include <gmock/gmock.h>

#include <set>

#include "backend/folds.h"
#include "backend/page_plan.h"
#include "checkpoint/quantize.h"
#include "model/cache_groups.h"
#include "model/config.h"
#include "model/partition.h"
#include "tests/support/mixed_weights.h"
#include "tests/support/random_floats.h"
#include "tests/support/small_model.h"

namespace quire {
namespace {

using testing::ElementsAre;

ModelSpec with_windows(const std::vector<int>& windows) {
  ModelSpec model = small_model(8, 8, {});
  for (const int window : windows) model.layers.push_back(small_layer(2, 1, 4, 8, window));
  return model;
}

// As in Gemma 3, every sixth layer is full.
ModelSpec with_five_windowed_to_one_full(int layers) {
  std::vector windows(layers, 512);
  for (int layer = 5; layer < layers; layer += 6) windows[layer] = 0;
  return with_windows(windows);
}

TEST(CacheGroups, PartWindowedFromFullLayers) {
  EXPECT_THAT(choose_cache_windows(with_five_windowed_to_one_full(26), 32768, 16),
              ElementsAre(0, 512, 512, 512, 512, 512, 512));
  EXPECT_THAT(choose_cache_windows(with_five_windowed_to_one_full(62), 32768, 16),
              ElementsAre(0, 512, 512, 512, 512, 512, 512));
  EXPECT_THAT(choose_cache_windows(with_windows({128, 0, 128, 0}), 32768, 16), ElementsAre(0, 128));
}

TEST(CacheGroups, AreOneWhereMoreWouldSaveNothing) {
  EXPECT_THAT(choose_cache_windows(with_windows({0, 0, 0, 0}), 4096, 16), ElementsAre(0));
  EXPECT_THAT(choose_cache_windows(with_windows({64, 64, 64, 64}), 4096, 16), ElementsAre(64));
  EXPECT_THAT(choose_cache_windows(with_five_windowed_to_one_full(26), 512, 16), ElementsAre(0));
}

TEST(CacheGroups, AreOneWhereAWindowAndAChunkAreTheWholeContext) {
  std::vector windows(30, 4096);
  windows[0] = 0;
  EXPECT_THAT(choose_cache_windows(with_windows(windows), 8192, 4096), ElementsAre(0));
  EXPECT_GT(choose_cache_windows(with_windows(windows), 8192, 512).size(), 1);
}

// Every page has room for the draft model's layers, which only the first group's would use.
TEST(CacheGroups, AreOneBesideALargeDraftModelWithoutWindows) {
  const ModelSpec model = with_five_windowed_to_one_full(36);
  const ModelSpec large = with_windows(std::vector(7, 0));
  const ModelSpec small = with_windows({0});
  EXPECT_THAT(choose_cache_windows(model, 32768, 16, &large), ElementsAre(0));
  EXPECT_GT(choose_cache_windows(model, 32768, 16, &small).size(), 1);
}

TEST(CacheGroups, KeepWhatADraftModelStillSees) {
  const ModelSpec wider = with_windows({16, 100});
  const ModelSpec narrower = with_windows({16});
  EXPECT_THAT(choose_cache_windows(with_windows({64, 64}), 4096, 16, &wider), ElementsAre(100, 64));
  EXPECT_THAT(choose_cache_windows(with_windows({64, 64}), 4096, 16, &narrower), ElementsAre(64));
}

std::int64_t bytes_of_layer(const AttentionShape& shape) { return shape.kv_heads * shape.head_dim / 2; }

TEST(CacheGroups, GiveEveryLayerItsWindowAndAPlaceOfItsOwn) {
  std::mt19937 random(1);
  int with_several_groups = 0;
  for (int round = 0; round < 200; ++round) {
    const auto random_model = [&] {
      std::vector<int> windows(random_int(random, 1, 40));
      for (int& window : windows) window = 64 * random_int(random, 0, 2);
      ModelSpec model = with_windows(windows);
      if (round % 2 == 1) model.layers.back() = small_layer(2, 2, 6, 8, windows.back());
      return model;
    };
    const std::array models{random_model(), random_model()};
    const std::vector<int> windows =
        choose_cache_windows(models[0], random_int(random, 1, 2000), 16, &models[1]);
    with_several_groups += windows.size() > 1;
    std::int64_t room = 0;
    std::int64_t used = 0;
    for (const ModelSpec& model : models) {
      const Program program = build_in_float16(model, {.page_tokens = 16, .cache_windows = windows}).program;
      const PagePlan plan = plan_pages(program, bytes_of_layer);
      std::set<std::pair<int, std::int64_t>> taken;  // A group's bytes of a page.
      for (const op::Attention& op : program.ops_of<op::Attention>()) {
        const int kept = windows.at(op.cache_group);
        ASSERT_TRUE(kept == 0 || (op.window > 0 && op.window <= kept));
        const PagePlan::Layer& layer = plan.layers.at(op.cache_layer);
        ASSERT_EQ(layer.bytes, bytes_of_layer(op.shape));
        ASSERT_LE(layer.offset + layer.bytes, layer.stride);
        ASSERT_LE(layer.slabs_before + layer.stride, plan.page_bytes);
        for (int byte = 0; byte < layer.bytes; ++byte) {
          ASSERT_TRUE(taken.emplace(op.cache_group, layer.start(1) + byte).second);
        }
        used += layer.bytes;
      }
      room += plan.page_bytes * std::ssize(windows);
    }
    if (round % 2 == 0) {
      ASSERT_LE(7 * room, 8 * used);
    }
  }
  EXPECT_GT(with_several_groups, 100);
}

// Its full layers take half of a windowed one's bytes, and there are five to each of those.
TEST(CacheGroups, WasteLittleOfALongContextOfGemma4) {
  const ModelSpec model = read_model_spec(std::filesystem::path(QUIRE_SOURCE_DIR) / "models/gemma-4-26b-a4b");
  const std::vector<int> windows = choose_cache_windows(model, 262144, 2048);
  const Program program = build_in_float16(model, {.page_tokens = 16, .cache_windows = windows}).program;
  EXPECT_EQ(std::ranges::count(windows, 0), 1);
  EXPECT_EQ(plan_pages(program, bytes_of_layer).page_bytes, 6 * bytes_of_layer({16, 2, 512}));
}

TEST(Partition, AllowsWholeGroupsOrCopiesOfOneKvHead) {
  const auto allowed = [](int query_heads, int kv_heads, int mlp_size, int vocab_size) {
    return allowed_ranks(small_model(vocab_size, 8, {small_layer(query_heads, kv_heads, 2, mlp_size)}));
  };
  EXPECT_THAT(allowed(64, 8, 28672, 32000), ElementsAre(1, 2, 4, 8, 16));
  EXPECT_THAT(allowed(9, 3, 1536, 49152), ElementsAre(1, 3, 9));
  EXPECT_THAT(allowed(12, 4, 1536, 49152), ElementsAre(1, 2, 4, 12));
  EXPECT_THAT(allowed(8, 8, 96, 49152), ElementsAre(1, 2));
  EXPECT_THAT(allowed(8, 8, 1536, 25), ElementsAre(1, 2, 4));
  EXPECT_THAT(allowed_ranks(small_model(999, 8, {small_layer(12, 12, 2, 999), small_layer(8, 8, 2, 999)})),
              ElementsAre(1, 2, 4));
}

TEST(Partition, CoversEverythingAndKeepsQueriesWithTheirKvHead) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const int kv_heads = random_int(random, 1, 12);
    const int group = random_int(random, 1, 8);
    const LayerSpec layer = small_layer(group * kv_heads, kv_heads, 2, random_int(random, 1, 900));
    const ModelSpec model = small_model(random_int(random, 1, 300), 8, {layer});
    const Scheme down{.group_size = kBlockWeights * random_int(random, 1, 8)};
    for (const int ranks : allowed_ranks(model)) {
      const auto ranges_of = [&](int rank) {
        const LayerPart part = part_of(layer, {rank, ranks});
        return std::array{part.query_heads, mlp_part_of(layer.mlp.size, down, {rank, ranks}),
                          Shard{rank, ranks}.vocabulary(model.vocab_size)};
      };
      std::array<int, 3> ends{};
      for (int rank = 0; rank < ranks; ++rank) {
        for (int i = 0; const Range& range : ranges_of(rank)) {
          ASSERT_EQ(range.first, std::exchange(ends[i], range.end()));
          ASSERT_GT(range.count, 0);
          ASSERT_LE(range.count, ranges_of(0)[i++].count);
        }
        const LayerPart part = part_of(layer, {rank, ranks});
        ASSERT_EQ(ranges_of(rank)[1].first % kBlockWeights, 0);
        ASSERT_EQ(part.kv_heads.first, part.query_heads.first / group);
        ASSERT_EQ(part.kv_heads.end() - 1, (part.query_heads.end() - 1) / group);
      }
      ASSERT_THAT(ends, ElementsAre(group * kv_heads, layer.mlp.size, model.vocab_size));
    }
  }
}

TEST(Partition, KeepsGroupsWholeWhereEveryRankStillGetsAPart) {
  EXPECT_EQ(mlp_part_of(768, Scheme{.group_size = 128}, {1, 4}), (Range{256, 256}));
  EXPECT_EQ(mlp_part_of(768, Scheme{.group_size = 256}, {3, 4}), (Range{640, 128}));
  EXPECT_EQ(mlp_part_of(768, Scheme{.group_size = 128}, {1, 8}), (Range{96, 96}));
  for (const std::optional<Scheme>& down :
       {std::optional<Scheme>(), {Scheme()}, {Scheme{.group_size = kWholeRow}}}) {
    EXPECT_EQ(mlp_part_of(768, down, {1, 4}), (Range{192, 192}));
  }
}

TEST(Program, HasThePublishedParameterCountsOfTheShapesInModels) {
  const std::pair<const char*, std::int64_t> counts[] = {
      {"llama-2-7b", 6'738'415'616}, {"llama-2-13b", 13'015'864'320}, {"llama-2-70b", 68'976'648'192},
      {"llama-3-8b", 8'030'261'248}, {"llama-3.2-1b", 1'235'814'400}, {"smollm2-135m", 134'515'008}};
  for (const auto& [name, count] : counts) {
    const BuiltModel built =
        build_in_float16(read_model_spec(std::string(QUIRE_SOURCE_DIR "/models/") + name));
    std::int64_t sum = 0;
    for (const WeightDecl& weight : built.program.weights) sum += weight_elements(weight);
    EXPECT_EQ(sum, count) << name;
  }
}

TEST(Program, HasAnotherArithmeticAfterAnyChangeThatCanMoveABit) {
  const std::function<void(ModelSpec&, BuildOptions&)> changes[] = {
      [](ModelSpec&, BuildOptions&) {},
      [](ModelSpec& model, BuildOptions&) { model.norm_epsilon = std::nextafter(model.norm_epsilon, 1.0f); },
      [](ModelSpec& model, BuildOptions&) { model.tied_embeddings = false; },
      [](ModelSpec& model, BuildOptions&) { model.normalized_head = true; },
      [](ModelSpec& model, BuildOptions&) { model.tensors.interleaved_rope = true; },
      [](ModelSpec& model, BuildOptions&) { model.layers[1].attention.window = 9; },
      [](ModelSpec& model, BuildOptions&) { model.layers[1].attention.positions.rope_frequencies[1] = 0; },
      [](ModelSpec& model, BuildOptions&) { model.layers[1].attention.positions.rope_magnitude = 2; },
      [](ModelSpec& model, BuildOptions&) { model.layers[0].attention.positions.alibi_slopes = {1, 2}; },
      [](ModelSpec& model, BuildOptions&) { model.layers[0].attention.qk_norm = true; },
      [](ModelSpec& model, BuildOptions&) { model.layers[0].attention.output_bias = true; },
      [](ModelSpec&, BuildOptions& options) { options.precision.cache = CacheFormat::kInt8; },
      [](ModelSpec&, BuildOptions& options) { options.precision.cache = CacheFormat::kFp8; },
      [](ModelSpec&, BuildOptions& options) { options.precision.weights = kInt8Scheme; },
      [](ModelSpec&, BuildOptions& options) { options.precision.weights = kInt4Scheme; }};
  std::set<std::string> texts;
  for (const auto& change : changes) {
    ModelSpec model = with_windows({0, 8});
    BuildOptions options{.page_tokens = 16};
    change(model, options);
    const std::string text = arithmetic_of(build_in_float16(model, options).program);
    EXPECT_TRUE(texts.insert(text).second) << &change - changes;

    options.page_tokens = 64;
    options.cache_windows = choose_cache_windows(model, 1000, 16);
    EXPECT_EQ(arithmetic_of(build_in_float16(model, options).program), text);
  }
}

TEST(Build, CutsStoredGroupsWhereARanksInputsBegin) {
  const ModelSpec model = small_model(64, 64, {small_layer(4, 4, 32, 768)});
  const MixedWeights weights(ElementType::kFloat16,
                             by_word({{"proj", gguf_scheme(Code::kInt4, Subscale::kInt8)}}));
  std::vector<int> groups;
  for (const int rank : {0, 1, 3}) {
    const Program program = build(model, weights, {.page_tokens = 16, .shard = {rank, 4}}).program;
    groups.push_back(
        program.weights[program.ops_of<op::Linear>().back().matrix].scheme.value_or(Scheme()).group_size);
  }
  EXPECT_THAT(groups, ElementsAre(256, 256, 128));
}

TEST(Build, RefusesStoredWeightsThatItWouldHaveToRoundAgain) {
  const Scheme scheme = gguf_scheme(Code::kInt8);
  const auto expect_refusal = [&](const ModelSpec& model, const char* word, Shard shard,
                                  const char* message) {
    const MixedWeights weights(ElementType::kFloat16, by_word({{word, scheme}}));
    EXPECT_THAT([&] { build(model, weights, {.page_tokens = 16, .shard = shard}); },
                testing::ThrowsMessage<std::exception>(testing::HasSubstr(message)));
  };
  ModelSpec model = small_model(64, 64, {small_layer(2, 2, 24, 64)});
  expect_refusal(model, "o_proj", {1, 2}, "o_proj.weight is quantized in blocks of 32 inputs");
  model.normalized_head = true;
  expect_refusal(model, "lm_head", {}, "lm_head.weight is quantized");
  model.layers[0].replace_mlp({.count = 3, .top_k = 1, .size = 32});
  expect_refusal(model, "experts.2.up", {}, "experts.2.up_proj.weight must have the same type");
}

}  // namespace
}  // namespace quire
