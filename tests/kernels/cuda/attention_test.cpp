#include "kernels/cuda/attention.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {
namespace {

struct Mode {
  AttentionRecipe recipe = AttentionRecipe::kMma;
  CacheFormat format = CacheFormat::kPlain;
};

class CudaAttention : public GpuTest, public testing::WithParamInterface<Mode> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped() || GetParam().recipe == AttentionRecipe::kMma) return;
    if (!open_device().is_hopper) GTEST_SKIP() << "the GPU is not a Hopper, so wgmma is not tested";
  }
};
INSTANTIATE_TEST_SUITE_P(Cuda, CudaAttention, testing::Values(Mode{}));
INSTANTIATE_TEST_SUITE_P(Int8, CudaAttention, testing::Values(Mode{.format = CacheFormat::kInt8}));
INSTANTIATE_TEST_SUITE_P(Hopper, CudaAttention,
                         testing::Values(Mode{AttentionRecipe::kWgmma},
                                         Mode{AttentionRecipe::kWgmma, CacheFormat::kInt8}));

// It has the kernels of int8, and only rounds and widens in its own way.
using CudaFp8Attention = CudaAttention;
INSTANTIATE_TEST_SUITE_P(Cuda, CudaFp8Attention, testing::Values(Mode{.format = CacheFormat::kFp8}));
INSTANTIATE_TEST_SUITE_P(Hopper, CudaFp8Attention,
                         testing::Values(Mode{AttentionRecipe::kWgmma, CacheFormat::kFp8}));

constexpr AttentionResources kRoomy{.partials = 4096, .multiprocessors = 64};  // Spreads every tile.
constexpr AttentionResources kNoScratch{.partials = 0, .multiprocessors = 1};

Floats rope_table(int positions, int head_dim) {
  Floats table(positions * head_dim);
  for (int position = 0; position < positions; ++position) {
    for (int i = 0; i < head_dim / 2; ++i) {
      const double angle = position * std::pow(10000.0, -2.0 * i / head_dim);
      table[position * head_dim + i] = static_cast<float>(std::cos(angle));
      table[position * head_dim + head_dim / 2 + i] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

struct Layer {
  int window = 0;
  Floats alibi_slopes;
  Floats sinks;
  bool reuses_kv = false;  // A layer with other queries appends the keys and values first.
};

// From steep to so gentle that keys of every split count.
Floats slopes_for(int heads) {
  Floats slopes(heads);
  for (int head = 0; head < heads; ++head) slopes[head] = std::exp2(-9.0f * (head + 1) / heads);
  return slopes;
}

// Random sequences on shuffled pages, with gaps between those of 16 tokens. The cache, the scratch memory,
// the outputs and all padding start as NaN. A sequence's inputs depend only on its number and the heads. A
// page of zeros stands in for those that have left the window.
class Rig {
 public:
  Rig(const AttentionShape& shape, ElementType type, const std::vector<int>& lengths,
      const AttentionResources& resources, Layer layer = {})
      : shape_(shape),
        layer_(std::move(layer)),
        type_(type),
        resources_(resources),
        rope_(rope_table(std::ranges::max(lengths), shape.head_dim)),
        table_size_(ceil_div(std::ranges::max(lengths), shape.page_tokens)),
        pages_(lengths.size() * table_size_),
        page_stride_(page_bytes(shape, mode_.format) + (shape.page_tokens == 16 ? 128 : 0)),
        cache_((pages_.size() + 1) * page_stride_),
        outputs_(lengths.size()) {
    check(cudaMemset(cache_.data(), 0, page_bytes(shape, mode_.format)), "clear a page");
    std::iota(pages_.begin(), pages_.end(), kZeroPage + 1);
    std::ranges::shuffle(pages_, std::mt19937(shape.page_tokens));
    for (const int length : lengths) {
      inputs_.push_back(random_floats(length * shape.qkv_columns(), inputs_.size(), type));
    }
  }

  // Runs the next tokens[i] tokens of each sequence i in one call.
  AttentionPlan step(const std::vector<int>& tokens) {
    Floats rows;
    std::vector<SequenceSlice> slices;
    std::vector<std::int32_t> page_ids;
    for (int i = 0; i < std::ssize(tokens); ++i) {
      if (tokens[i] == 0) continue;
      const int done = static_cast<int>(outputs_[i].size()) / shape_.out_columns();
      slices.push_back({static_cast<int>(rows.size()) / shape_.qkv_columns(), tokens[i], done,
                        static_cast<int>(page_ids.size())});
      std::copy_n(&inputs_[i][done * shape_.qkv_columns()], tokens[i] * shape_.qkv_columns(),
                  std::back_inserter(rows));
      std::fill_n(&pages_[i * table_size_], first_visible_key(done, layer_.window) / shape_.page_tokens,
                  kZeroPage);
      std::copy_n(&pages_[i * table_size_], ceil_div(done + tokens[i], shape_.page_tokens),
                  std::back_inserter(page_ids));
    }
    AttentionPlan plan;
    plan_attention(shape_, resources_, layer_.window, slices, page_ids, plan);
    EXPECT_LE(plan.narrow.size() + plan.wide.size(),
              max_attention_items(shape_, resources_, plan.places.size()));

    const Floats out =
        layer_.reuses_kv ? run_after_owner(rows, plan, page_ids) : run(shape_, rows, plan, page_ids);
    auto next = out.begin();
    for (int i = 0; i < std::ssize(tokens); ++i) {
      std::copy_n(next, tokens[i] * shape_.out_columns(), std::back_inserter(outputs_[i]));
      next += tokens[i] * shape_.out_columns();
    }
    return plan;
  }

  // One of the first sequence's heads in qkv, before it runs.
  std::span<float> head(int token, int index) {
    return std::span(inputs_[0])
        .subspan(token * shape_.qkv_columns() + index * shape_.head_dim, shape_.head_dim);
  }

  const Floats& output(int sequence) const { return outputs_[sequence]; }

  // Q, the probabilities and the output are each rounded once. Values are near `magnitude`.
  // With a coded cache even a row's largest probability is rounded, since it carries a scale.
  testing::AssertionResult matches_twin(int sequence, float magnitude = 1) const {
    const Floats twin = reference::attend(shape_, inputs_[sequence], rope_, type_,
                                          {mode_.format, layer_.window, layer_.alibi_slopes, layer_.sinks});
    const float roundings = is_coded(mode_.format) ? 3 : 2;
    return are_close(output(sequence), twin, rounding_of(type_), roundings * rounding_of(type_) * magnitude);
  }

 private:
  static constexpr int kZeroPage = 0;

  Floats run_after_owner(Floats rows, const AttentionPlan& plan,
                         const std::vector<std::int32_t>& page_ids) const {
    Floats queries;
    for (int i = 0; i < std::ssize(rows); ++i) {
      if (i % shape_.qkv_columns() < shape_.out_columns()) queries.push_back(std::exchange(rows[i], 0));
    }
    run(shape_, rows, {.places = plan.places}, page_ids);
    AttentionShape shape = shape_;
    shape.reuses_kv = true;
    return run(shape, queries, plan, page_ids);
  }

  Floats run(const AttentionShape& shape, const Floats& rows, const AttentionPlan& plan,
             const std::vector<std::int32_t>& page_ids) const {
    const DeviceRows qkv(type_, rows, shape.qkv_columns(), NAN);
    const DeviceRows out(type_, plan.places.size(), shape_.out_columns());
    const DeviceArray rope(rope_);
    const DeviceArray slopes(layer_.alibi_slopes);
    const DeviceArray sinks(layer_.sinks);
    const DeviceArray<float> partials(resources_.partials * partial_floats(shape_));
    const DeviceArray places(plan.places);
    const DeviceArray narrow(plan.narrow);
    const DeviceArray wide(plan.wide);
    const DeviceArray merges(plan.merges);
    const DeviceArray pages(page_ids);
    check(attend({shape, type_, qkv.data(), cache_.data(), page_stride_, out.data(), rope.data(),
                  partials.data(), mode_.recipe, mode_.format, layer_.window,
                  layer_.alibi_slopes.empty() ? nullptr : slopes.data(),
                  layer_.sinks.empty() ? nullptr : sinks.data()},
                 {places.span(), narrow.span().first(plan.lanes.size()), wide.span(), merges.span(),
                  pages.span(), open_device().multiprocessors},
                 nullptr),
          "attend");
    EXPECT_TRUE(std::ranges::all_of(out.padding(), [](float x) { return std::isnan(x); }));
    return out.values();
  }

  Mode mode_ = CudaAttention::GetParam();
  AttentionShape shape_;
  Layer layer_;
  ElementType type_;
  AttentionResources resources_;
  Floats rope_;
  int table_size_;
  std::vector<std::int32_t> pages_;
  int page_stride_;
  DeviceArray<std::byte> cache_;
  std::vector<Floats> inputs_;
  std::vector<Floats> outputs_;
};

bool have_same_bits(const Floats& a, const Floats& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

TEST_P(CudaAttention, MatchesItsTwinForEveryKindOfHeadAndGroup) {
  const AttentionShape shapes[] = {{1, 1, 2, 16},   {3, 1, 6, 32},   {20, 1, 16, 16}, {6, 2, 64, 64},
                                   {2, 2, 80, 16},  {7, 1, 96, 128}, {2, 1, 100, 32}, {4, 1, 128, 16},
                                   {1, 1, 130, 64}, {2, 1, 256, 16}};
  for (const ElementType type : kHalfTypes) {
    for (const AttentionShape& shape : shapes) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ", head size " << shape.head_dim);
      Rig rig(shape, type, {70, 36, 2}, kRoomy);
      rig.step({67, 1, 0});
      const AttentionPlan mixed = rig.step({1, 33, 1});
      ASSERT_FALSE(mixed.narrow.empty() || mixed.wide.empty());
      rig.step({2, 2, 1});
      for (const int sequence : {0, 1, 2}) EXPECT_TRUE(rig.matches_twin(sequence));
    }
  }
}

TEST_P(CudaFp8Attention, MatchesItsTwinAndKeepsItsBitsHoweverTheWorkIsCut) {
  for (const ElementType type : kHalfTypes) {
    for (const int head_dim : {6, 128, 256, kMaxHeadDim}) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ", head size " << head_dim);
      Rig whole({2, 1, head_dim, 32}, type, {70, 2}, kRoomy);
      Rig cut({2, 1, head_dim, 16}, type, {70, 2}, kRoomy);
      whole.step({70, 2});
      for (const int chunk : {67, 2, 1}) cut.step({chunk, chunk % 2});
      for (const int sequence : {0, 1}) {
        EXPECT_TRUE(whole.matches_twin(sequence));
        EXPECT_TRUE(have_same_bits(cut.output(sequence), whole.output(sequence)));
      }
    }
  }
}

// A lone token's output is its value, as the cache holds it.
TEST_P(CudaFp8Attention, HoldsEveryValueOfE4M3AtBothEndsOfFloat16sRange) {
  for (const ElementType type : kHalfTypes) {
    for (const float scale : {0x1p-14f, 0x1p7f}) {
      Rig rig({1, 1, 256, 16}, type, {1}, kRoomy);
      const std::span<float> value = rig.head(0, 2);
      for (int bits = 0; bits < 256; ++bits) value[bits] = bits % 128 == 127 ? 0 : e4m3_value(bits) * scale;
      rig.step({1});
      EXPECT_TRUE(std::ranges::equal(rig.output(0), value)) << name_of(type) << ", scale " << scale;
    }
  }
}

TEST_P(CudaAttention, MatchesItsTwinAcrossSplits) {
  for (const ElementType type : kHalfTypes) {
    Rig rig({2, 1, 16, 16}, type, {2 * kSplitKeys + 41}, kRoomy);
    EXPECT_FALSE(rig.step({2 * kSplitKeys + 40}).merges.empty());
    EXPECT_FALSE(rig.step({1}).merges.empty());
    EXPECT_TRUE(rig.matches_twin(0));
  }
}

TEST_P(CudaAttention, MatchesItsTwinWithAWindowOrSlopesForEveryKernel) {
  const std::pair<AttentionShape, int> cases[] = {{{3, 1, 6, 16}, 1},    {{20, 1, 16, 32}, 2},
                                                  {{2, 2, 80, 16}, 17},  {{5, 1, 96, 64}, 64},
                                                  {{2, 1, 128, 16}, 65}, {{2, 1, 256, 16}, 33}};
  for (const auto& [shape, window] : cases) {
    for (const Layer& layer : {Layer{window}, Layer{0, slopes_for(shape.query_heads)}}) {
      SCOPED_TRACE(testing::Message() << "head size " << shape.head_dim << ", window " << layer.window);
      Rig rig(shape, kHalfTypes[window % 2], {102, 3}, kRoomy, layer);
      rig.step({81, 1});
      rig.step({18, 0});
      rig.step({2, 1});
      rig.step({1, 1});
      for (const int sequence : {0, 1}) EXPECT_TRUE(rig.matches_twin(sequence));
    }
  }
}

// A coded cache's scale of the small ones is subnormal in float16.
TEST_P(CudaAttention, MatchesItsTwinAtBothEndsOfFloat16sRange) {
  for (const float magnitude : {0x1p-11f, 0x1p15f}) {
    Rig rig({1, 1, 16, 16}, ElementType::kFloat16, {40}, kRoomy);
    for (int token = 0; token < 40; ++token) {
      for (float& value : rig.head(token, 2)) {
        value = round_to(ElementType::kFloat16, std::clamp(value * magnitude, -65504.0f, 65504.0f));
      }
    }
    rig.step({39});
    rig.step({1});
    EXPECT_TRUE(rig.matches_twin(0, magnitude)) << magnitude;
  }
}

// The broken token is in a chunk's middle. Later rows see it in a decode, and in another split.
TEST_P(CudaAttention, ABrokenTokenSpoilsTheRowsThatSeeItAndNoOthers) {
  constexpr int kBroken = kSplitKeys - 6;
  constexpr int kLength = kSplitKeys + 6;
  constexpr int kDim = 16;
  const auto run = [&](Rig& rig) {
    for (const int chunk : {kSplitKeys - 2, 1, 6, 1}) rig.step({chunk, 1});
  };
  for (const auto& [type, window] : {std::pair{ElementType::kFloat16, 0}, {ElementType::kBFloat16, 9}}) {
    Rig sound({1, 1, kDim, 16}, type, {kLength, 4}, kRoomy, {window});
    run(sound);
    for (const auto& [head, element] :
         {std::pair{0, -INFINITY}, {1, NAN}, {1, INFINITY}, {2, NAN}, {2, -INFINITY}}) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ", " << element << " in "
                                      << "QKV"[head]);
      Rig rig({1, 1, kDim, 16}, type, {kLength, 4}, kRoomy, {window});
      rig.head(kBroken, head)[11] = element;
      run(rig);
      EXPECT_TRUE(have_same_bits(rig.output(1), sound.output(1)));
      for (int i = 0; i < kLength * kDim; ++i) {
        const int row = i / kDim;
        if (row >= kBroken && (head == 0 ? row : first_visible_key(row, window)) <= kBroken) {
          ASSERT_TRUE(std::isnan(rig.output(0)[i])) << "row " << row;
        } else {
          ASSERT_EQ(rig.output(0)[i], sound.output(0)[i]) << "row " << row;
        }
      }
    }
  }
}

// Only RoPE takes this key past float16's range, which a coded cache does not have.
TEST_P(CudaAttention, AKeyThatOverflowsAsItTurnsIsBroken) {
  Rig rig({1, 1, 2, 16}, ElementType::kFloat16, {2}, kRoomy);
  std::ranges::fill(rig.head(1, 1), 60'000);
  rig.step({2});
  EXPECT_FALSE(std::isnan(rig.output(0).front()));
  EXPECT_EQ(std::isnan(rig.output(0).back()), !is_coded(GetParam().format));
}

// Such a row would be zeros or the largest float16, depending on how its score is rounded.
TEST_P(CudaAttention, FailsARowWhoseScoresAreTooLargeForItsSoftmax) {
  Rig rig({1, 1, 16, 16}, ElementType::kFloat16, {3}, kRoomy);
  for (const int head : {0, 1}) std::ranges::fill(rig.head(2, head), 30000);
  rig.step({3});
  EXPECT_TRUE(std::isfinite(rig.output(0)[16]));
  EXPECT_TRUE(std::isnan(rig.output(0)[32]));
}

TEST_P(CudaAttention, GivesTheSameBitsHoweverTheWorkIsCut) {
  constexpr int kLength = 2 * kSplitKeys + 20;
  // Decodes and short and long chunks, which start at, end at and straddle the edges of tiles and splits.
  const std::vector<int> chunks = {1, 62, 1, 1, 189, 1, 1, 1, 250, 3, 4, 17, 1};
  ASSERT_EQ(std::reduce(chunks.begin(), chunks.end()), kLength);
  int page_tokens = 16;
  for (const int head_dim : {64, 80, 128, 256}) {
    SCOPED_TRACE(head_dim);
    const ElementType type = kHalfTypes[head_dim == 80 || head_dim == 256];
    const int group = head_dim == 64 ? 3 : 1;
    Rig whole({group, 1, head_dim, 64}, type, {kLength}, kNoScratch);
    ASSERT_TRUE(whole.step({kLength}).merges.empty());
    EXPECT_TRUE(whole.matches_twin(0));

    Rig cut({group, 1, head_dim, page_tokens}, type, {kLength, 100}, kRoomy);
    std::size_t merges = 0;
    for (const int chunk : chunks) merges += cut.step({chunk, chunk % 2 ? 1 : 18}).merges.size();
    EXPECT_EQ(merges, kLength - kSplitKeys);
    EXPECT_TRUE(have_same_bits(cut.output(0), whole.output(0)));
    page_tokens *= 2;
  }
}

// The whole prompt has all of its pages. The chunks' windows begin and end on both sides of the edges of
// pages, tiles and splits, and the longest is in three splits.
TEST_P(CudaAttention, GivesTheSameBitsWithAWindowOrSlopesHoweverTheWorkIsCut) {
  constexpr int kLength = 2 * kSplitKeys + 140;
  const std::vector<int> chunks = {100, 154, 1, 1, 1, 4, 91, 1, 1, 1, 157, 1, 5, 38, 1, 1, 1, 92, 1};
  ASSERT_EQ(std::reduce(chunks.begin(), chunks.end()), kLength);
  int page_tokens = 16;
  for (const Layer& layer : {Layer{3}, Layer{98}, Layer{302}, Layer{0, slopes_for(3)}}) {
    SCOPED_TRACE(layer.window);
    Rig whole({3, 1, 16, 64}, ElementType::kBFloat16, {kLength}, kNoScratch, layer);
    ASSERT_TRUE(whole.step({kLength}).merges.empty());
    EXPECT_TRUE(whole.matches_twin(0));

    Rig cut({3, 1, 16, page_tokens}, ElementType::kBFloat16, {kLength}, kRoomy, layer);
    std::size_t merges = 0;
    for (const int chunk : chunks) merges += cut.step({chunk}).merges.size();
    EXPECT_GT(merges, 0);
    EXPECT_TRUE(have_same_bits(cut.output(0), whole.output(0)));
    page_tokens *= 2;
  }
}

// The sinks count for nothing, for some, for most, and for more than a float holds.
TEST_P(CudaAttention, CountsASinkOnceHoweverTheWorkIsCut) {
  constexpr int kLength = kSplitKeys + 12;
  const Layer layer{.window = 128, .sinks = {-200, 2, 7, 200}};
  Rig whole({4, 2, 16, 64}, ElementType::kFloat16, {kLength}, kNoScratch, layer);
  ASSERT_TRUE(whole.step({kLength}).merges.empty());
  EXPECT_TRUE(whole.matches_twin(0));

  Rig cut({4, 2, 16, 16}, ElementType::kFloat16, {kLength}, kRoomy, layer);
  for (const int chunk : {kSplitKeys - 1, 1}) ASSERT_TRUE(cut.step({chunk}).merges.empty());
  for (const int chunk : {11, 1}) ASSERT_FALSE(cut.step({chunk}).merges.empty());
  EXPECT_TRUE(have_same_bits(cut.output(0), whole.output(0)));
}

TEST_P(CudaAttention, ALayerThatReusesKvGivesTheBitsOfItsOwner) {
  for (const AttentionShape shape : {AttentionShape{4, 2, 16, 16}, {3, 1, 6, 32}}) {
    Rig owner(shape, ElementType::kBFloat16, {40, 2}, kRoomy, {.window = 9});
    owner.step({40, 2});
    Rig reuser(shape, ElementType::kBFloat16, {40, 2}, kRoomy, {.window = 9, .reuses_kv = true});
    reuser.step({39, 1});
    reuser.step({1, 1});
    for (const int sequence : {0, 1})
      EXPECT_TRUE(have_same_bits(reuser.output(sequence), owner.output(sequence)));
  }
}

// A head that fills the largest kernel, and one that ends inside the third warp's columns.
TEST_P(CudaAttention, MatchesItsTwinForTheLargestHeads) {
  for (const auto& [shape, type] : {std::pair{AttentionShape{4, 2, kMaxHeadDim, 16}, ElementType::kBFloat16},
                                    {{8, 1, 262, 32}, ElementType::kFloat16}}) {
    SCOPED_TRACE(shape.head_dim);
    Rig rig(shape, type, {38, 2}, kRoomy);
    rig.step({37, 1});
    rig.step({1, 1});
    for (const int sequence : {0, 1}) EXPECT_TRUE(rig.matches_twin(sequence));
  }
}

TEST_P(CudaAttention, GivesTheSameBitsForTheLargestHeadHoweverTheWorkIsCut) {
  constexpr int kLength = kSplitKeys + 20;
  const Layer layer{.window = 41, .sinks = {1}};
  Rig whole({1, 1, kMaxHeadDim, 64}, ElementType::kFloat16, {kLength}, kNoScratch, layer);
  ASSERT_TRUE(whole.step({kLength}).merges.empty());
  EXPECT_TRUE(whole.matches_twin(0));

  Rig cut({1, 1, kMaxHeadDim, 16}, ElementType::kFloat16, {kLength}, kRoomy, layer);
  for (const int chunk : {5, kSplitKeys - 6}) cut.step({chunk});
  for (const int chunk : {3, 17, 1}) ASSERT_FALSE(cut.step({chunk}).merges.empty());
  EXPECT_TRUE(have_same_bits(cut.output(0), whole.output(0)));
}

// Splits have 512 keys from position 1,024 on, but not with the shorter window. With room for three partials,
// a decode's first splits are joined.
TEST_P(CudaAttention, GivesTheSameBitsWhereSplitsGrow) {
  constexpr int kLength = 6 * kSplitKeys + 22;
  const std::vector<int> chunks = {1279, 1, 1, 254, 1, 1, 20, 1};
  ASSERT_EQ(std::reduce(chunks.begin(), chunks.end()), kLength);
  for (const auto [window, partials, pieces] : {std::array{0, 3, 3}, {1100, 4096, 5}, {600, 4096, 4}}) {
    SCOPED_TRACE(window);
    const AttentionShape shape{1, 1, 8, 32};
    Rig whole(shape, ElementType::kBFloat16, {kLength}, kNoScratch, {window});
    whole.step({kLength});
    EXPECT_TRUE(whole.matches_twin(0));

    Rig cut(shape, ElementType::kBFloat16, {kLength}, {partials, kRoomy.multiprocessors}, {window});
    AttentionPlan plan;
    for (const int chunk : chunks) plan = cut.step({chunk});
    EXPECT_EQ(plan.merges.at(0).pieces, pieces);
    EXPECT_TRUE(have_same_bits(cut.output(0), whole.output(0)));
  }
}

TEST_P(CudaAttention, GivesTheSameBitsWhenOneBlockTakesManyItems) {
  const AttentionShape shape{2, 1, 64, 16};
  const std::vector<int> lengths = {2 * kSplitKeys + 70, 3, 130, 65};
  Rig whole(shape, ElementType::kBFloat16, lengths, kNoScratch);
  whole.step(lengths);

  Rig decoded(shape, ElementType::kBFloat16, lengths, {.partials = 3, .multiprocessors = 1});
  decoded.step({lengths[0] - 1, lengths[1] - 1, lengths[2] - 1, lengths[3] - 1});
  const AttentionPlan plan = decoded.step({1, 1, 1, 1});
  ASSERT_EQ(plan.lanes.size(), 2);
  ASSERT_EQ(plan.narrow.size(), 6);
  for (const int sequence : {0, 1, 2, 3}) {
    EXPECT_TRUE(have_same_bits(decoded.output(sequence), whole.output(sequence)));
  }
}

TEST_P(CudaAttention, GivesTheSameBitsWhenScratchMemoryRunsOut) {
  const AttentionShape shape{4, 2, 16, 32};
  const std::vector<int> lengths(3, kSplitKeys + 10);
  Rig roomy(shape, ElementType::kFloat16, lengths, kRoomy);
  roomy.step(lengths);

  Rig tight(shape, ElementType::kFloat16, lengths, {.partials = 5, .multiprocessors = 132});
  tight.step(std::vector(3, kSplitKeys + 9));
  EXPECT_EQ(tight.step({1, 1, 1}).merges.size(), 2);
  for (const int sequence : {0, 1, 2})
    EXPECT_TRUE(have_same_bits(tight.output(sequence), roomy.output(sequence)));
}

// The wgmma recipe deals these to its blocks in several rounds, for half of the heads at a time. A block
// goes from items for both of its consumers to items for one.
TEST_P(CudaAttention, MatchesItsTwinWithManyMoreItemsThanMultiprocessors) {
  std::vector<int> lengths(34, kNarrowRows + 1);
  std::fill_n(lengths.begin(), 6, 70);
  lengths.push_back(1);
  Rig rig({24, 24, 2, 16}, ElementType::kFloat16, lengths, kNoScratch);
  ASSERT_EQ(rig.step(lengths).wide.size(), 34);
  for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) EXPECT_TRUE(rig.matches_twin(sequence));
}

}  // namespace
}  // namespace quire::cuda
