#include "kernels/cpu/attention.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/cpu/operator.h"
#include "kernels/cpu/product.h"
#include "kernels/reference/operator.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/cpu/fixture.h"
#include "tests/kernels/cpu/operator_cases.h"

namespace quire::cpu {
namespace {

using reference::Floats;

// The dot instruction takes queries and weights rounded to bfloat16, which the twins' are not.
float dot_error(ElementType type) { return type == ElementType::kBFloat16 && has_bfloat16_dot() ? 1e-2f : 0; }

constexpr CacheFormat kFormats[] = {CacheFormat::kPlain, CacheFormat::kInt8, CacheFormat::kFp8};

struct Schedule {
  int page_tokens = 16;
  int most_chunk_tokens = 1;
  int threads = 1;
};

class PagedAttention : public OnEachInstructionSet {
 protected:
  void make_sequences(const AttentionShape& heads, const std::vector<int>& lengths) {
    shape = heads;
    qkv.clear();
    for (const int length : lengths) qkv.push_back(random_floats(length * shape.qkv_columns(), random));
    // Quarter turns are exact, so the twin's keys round as the kernel's do. Models test real angles.
    const int half = shape.head_dim / 2;
    rope.assign(std::ranges::max(lengths) * shape.head_dim, 0);
    for (std::size_t i = 0; i < rope.size() / 2; ++i) {
      rope[i / half * 2 * half + i % half + half * random_int(random, 0, 1)] =
          random_int(random, 0, 1) ? 1 : -1;
    }
  }

  // Runs all the sequences together in random chunks, over shuffled pages that are full of NaN, as are the
  // gaps between them.
  std::vector<Floats> run(ElementType type, const Schedule& schedule) {
    shape.page_tokens = schedule.page_tokens;
    const int table_pages = ceil_div(rope.size() / shape.head_dim, shape.page_tokens);
    std::vector<std::int32_t> page_ids(qkv.size() * table_pages);
    std::iota(page_ids.begin(), page_ids.end(), 0);
    std::ranges::shuffle(page_ids, random);
    const std::ptrdiff_t stride =
        layer_page_bytes(shape, type, format) + kLineBytes * random_int(random, 0, 3);
    std::vector<std::byte> cache(page_ids.size() * stride, std::byte{0xFF});
    const std::int32_t zero_page = page_ids.size();
    cache.resize(cache.size() + layer_page_bytes(shape, type, format));

    std::vector<Floats> outputs(qkv.size());
    while (true) {
      std::vector<SequenceSlice> slices;
      Floats step_qkv;
      for (int i = 0; i < std::ssize(qkv); ++i) {
        const int done = outputs[i].size() / shape.out_columns();
        const int left = qkv[i].size() / shape.qkv_columns() - done;
        if (left == 0) continue;
        std::fill_n(&page_ids[i * table_pages], first_visible_key(done, plan.window) / shape.page_tokens,
                    zero_page);
        const int tokens = std::min(left, random_int(random, 1, schedule.most_chunk_tokens));
        slices.push_back(
            {static_cast<int>(step_qkv.size()) / shape.qkv_columns(), tokens, done, i * table_pages});
        const auto first = qkv[i].begin() + done * shape.qkv_columns();
        step_qkv.insert(step_qkv.end(), first, first + tokens * shape.qkv_columns());
      }
      if (slices.empty()) return outputs;

      OwnedRows in(step_qkv, shape.qkv_columns());
      OwnedRows out(in.rows().count, shape.out_columns());
      Attention attention{shape,
                          type,
                          format,
                          cache.data(),
                          stride,
                          page_ids.data(),
                          rope.data(),
                          in.rows(),
                          out.rows(),
                          slopes.empty() ? nullptr : slopes.data(),
                          sinks.empty() ? nullptr : sinks.data()};
      step(attention, slices, schedule.threads);
      if (reuses_kv) attend_again(attention, step_qkv, slices, schedule.threads);
      const Floats values = out.values();
      for (const SequenceSlice& slice : slices) {
        const auto first = values.begin() + slice.first_row * shape.out_columns();
        Floats& output = outputs[slice.first_page / table_pages];
        output.insert(output.end(), first, first + slice.tokens * shape.out_columns());
      }
    }
  }

  // A layer that reuses KV, with the same queries. What follows them in a row is NaN.
  void attend_again(Attention attention, Floats rows, std::span<const SequenceSlice> slices, int threads) {
    for (int i = 0; i < std::ssize(rows); ++i) {
      if (i % shape.qkv_columns() >= shape.out_columns()) rows[i] = NAN;
    }
    OwnedRows queries(rows, shape.qkv_columns());
    attention.shape.reuses_kv = true;
    attention.qkv = queries.rows();
    for (int row = 0; row < attention.out.count; ++row)
      std::fill_n(attention.out[row], shape.out_columns(), NAN);
    step(attention, slices, threads);
  }

  void step(const Attention& attention, std::span<const SequenceSlice> slices, int threads) {
    plan.prepare(attention.shape, slices, threads);
    const auto backwards = [&](const std::vector<AttentionTask>& tasks, const auto& kernel) {
      for (int task = tasks.size() - 1; task >= 0; --task) kernel(attention, plan, task);
    };
    backwards(plan.appends, append_keys);
    backwards(plan.tasks, attend);
    split_steps += std::ranges::any_of(plan.tasks, &AttentionTask::split_tiles);
  }

  AttentionShape shape;
  std::vector<Floats> qkv;
  Floats rope;
  Floats slopes;
  Floats sinks;
  CacheFormat format = CacheFormat::kPlain;
  bool reuses_kv = false;  // The outputs are those of a second layer.
  AttentionPlan plan;
  int split_steps = 0;
};
INSTANTIATE_ON_EACH_INSTRUCTION_SET(PagedAttention);

TEST_P(PagedAttention, MatchesItsTwinForAnyHeads) {
  for (const AttentionShape heads :
       {AttentionShape{1, 1, 2}, {2, 2, 80}, {6, 2, 64}, {7, 1, 22}, {50, 1, 4}, {1, 1, kMaxHeadDim}}) {
    make_sequences(heads, {1, 37, kKeyTile + 19});
    for (const ElementType type : kAllTypes) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ", head size " << heads.head_dim);
      const std::vector<Floats> outputs = run(type, {.most_chunk_tokens = 60});
      for (std::size_t i = 0; i < qkv.size(); ++i) {
        expect_near(outputs[i], reference::attend(shape, qkv[i], rope, type), 1e-5f + dot_error(type));
      }
    }
  }
}

// With int8, queries and weights are rounded to 16 bits, which the twin's are not.
TEST_P(PagedAttention, MatchesItsTwinWithACodedCache) {
  for (const AttentionShape heads : {AttentionShape{1, 1, 2}, {6, 2, 64}, {7, 1, 22}, {1, 1, kMaxHeadDim}}) {
    make_sequences(heads, {1, 37, kKeyTile + 19});
    std::fill_n(qkv[1].begin(), shape.qkv_columns(), 0);
    for (int i = 1; i < shape.head_dim; ++i) qkv[0].end()[-i] *= 0x1p-15f;  // In FP8, these are subnormal.
    for (const CacheFormat coded : {CacheFormat::kInt8, CacheFormat::kFp8}) {
      format = coded;
      const std::vector<Floats> outputs = run(ElementType::kBFloat16, {.most_chunk_tokens = 60});
      for (std::size_t i = 0; i < qkv.size(); ++i) {
        expect_near(outputs[i], reference::attend(shape, qkv[i], rope, ElementType::kBFloat16, {format}),
                    format == CacheFormat::kInt8 ? 3e-4f : 1e-5f);
      }
    }
  }
}

TEST(E4M3, IsRoundedToNearestWithTiesToEven) {
  for (const int sign : {0, 0x80}) {
    for (int bits = sign; bits < sign + 126; ++bits) {
      const float middle = (e4m3_value(bits) + e4m3_value(bits + 1)) / 2;
      EXPECT_EQ(e4m3_bits(e4m3_value(bits)), bits);
      EXPECT_EQ(e4m3_bits(std::nextafter(middle, 0.0f)), bits);
      EXPECT_EQ(e4m3_bits(middle), bits + bits % 2);
      EXPECT_EQ(e4m3_bits(std::nextafter(middle, 2 * middle)), bits + 1);
    }
  }
  EXPECT_EQ(e4m3_value(e4m3_bits(463)), kLargestE4M3);
}

// Later rows see the broken token from its own tile and from the next, in chunks and in decodes.
TEST_P(PagedAttention, ABrokenTokenSpoilsTheRowsThatSeeItAndNoOthers) {
  constexpr int kBroken = kKeyTile - 5;
  constexpr int kDim = 18;
  make_sequences({1, 1, kDim}, {kKeyTile + 9, 20});
  for (int mode = 0; mode < 10; ++mode) {
    const ElementType type = kAllTypes[mode / 2 % 3];
    format = kFormats[std::max(mode / 2 - 2, 0)];
    plan.window = mode % 2 * 9;
    const std::vector<Floats> sound = run(type, {.most_chunk_tokens = 100'000});
    const float overflow = type == ElementType::kFloat16 && !is_coded(format) ? 65520 : INFINITY;
    for (const auto& [head, element] :
         {std::pair{0, -INFINITY}, {0, NAN}, {1, NAN}, {1, overflow}, {2, NAN}, {2, -overflow}}) {
      SCOPED_TRACE(testing::Message() << "mode " << mode << ", " << element << " in "
                                      << "QKV"[head]);
      float& input = qkv[0][(kBroken * 3 + head) * kDim + kDim - 1];
      const float good = std::exchange(input, element);
      const Floats twin = reference::attend(shape, qkv[0], rope, type, {format, plan.window, {}});
      for (const Schedule schedule : {Schedule{16, 100'000, 1}, {32, 2, 8}}) {
        const std::vector<Floats> got = run(type, schedule);
        EXPECT_EQ(got[1], sound[1]);
        for (int i = 0; i < std::ssize(twin); ++i) {
          const int row = i / kDim;
          const bool sees =
              row >= kBroken && (head == 0 ? row : first_visible_key(row, plan.window)) <= kBroken;
          ASSERT_TRUE(sees ? std::isnan(got[0][i]) : got[0][i] == sound[0][i]) << "row " << row;
          ASSERT_EQ(std::isnan(twin[i]), sees) << "row " << row;
        }
      }
      input = good;
    }
  }
}

TEST_P(PagedAttention, StaysFiniteWhenScoresAreFarApart) {
  make_sequences({2, 1, 16}, {2 * kKeyTile + 5});
  for (float& x : qkv[0]) x *= 16;
  expect_near(run(ElementType::kFloat32, {.most_chunk_tokens = 99})[0],
              reference::attend(shape, qkv[0], rope, ElementType::kFloat32), 5e-3f);
}

TEST_P(PagedAttention, BitsDoNotDependOnChunksPagesOrSplitting) {
  for (const AttentionShape heads : {AttentionShape{2, 2, 80}, {5, 1, 24}}) {
    make_sequences(heads, {2 * kKeyTile + 41, 70});
    for (int mode = 0; mode < 5; ++mode) {
      const ElementType type = kAllTypes[mode % 3];
      format = kFormats[std::max(mode - 2, 0)];
      const std::vector<Floats> decoded = run(type, {});
      for (const Schedule schedule : {Schedule{32, 1, 8}, {64, 7, 8}, {128, 150, 64}, {16, 100'000, 1}}) {
        split_steps = 0;
        EXPECT_TRUE(run(type, schedule) == decoded)
            << "mode " << mode << ", pages of " << schedule.page_tokens;
        EXPECT_EQ(split_steps > 0, schedule.threads > 1);
      }
    }
  }
}

TEST_P(PagedAttention, WithAWindowOrAlibiMatchesItsTwinAndKeepsItsBits) {
  make_sequences({4, 2, 16}, {2 * kKeyTile + 41, 30});
  int mode = 0;
  for (const int window : {1, 21, 64, kKeyTile + 9, 0, 0}) {
    SCOPED_TRACE(window);
    plan.window = window;
    slopes = window == 0 ? Floats{0.5f, 0.1f, 0.02f, 0.003f} : Floats{};
    const ElementType type = kAllTypes[++mode % 3];
    format = kFormats[mode % 2 == 0 ? 1 + mode / 2 % 2 : 0];
    const std::vector<Floats> decoded = run(type, {});
    expect_near(decoded[0], reference::attend(shape, qkv[0], rope, type, {format, window, slopes}),
                (format == CacheFormat::kInt8 ? 3e-4f : 1e-5f) + dot_error(type));
    for (const Schedule schedule : {Schedule{32, 1, 8}, {128, 150, 64}, {16, 100'000, 1}}) {
      EXPECT_TRUE(run(type, schedule) == decoded) << "pages of " << schedule.page_tokens;
    }
  }
  EXPECT_GT(split_steps, 0);
}

// The sinks count for nothing, for some, for most, and for more than a float holds.
TEST_P(PagedAttention, WithSinksMatchesItsTwinAndKeepsItsBits) {
  make_sequences({4, 2, 16}, {kKeyTile + 41, 3});
  sinks = {-200, 2, 7, 200};
  for (const int window : {0, 128}) {
    SCOPED_TRACE(window);
    plan.window = window;
    format = window > 0 ? CacheFormat::kInt8 : CacheFormat::kPlain;
    const std::vector<Floats> decoded = run(ElementType::kFloat16, {});
    expect_near(decoded[0],
                reference::attend(shape, qkv[0], rope, ElementType::kFloat16, {format, window, {}, sinks}),
                is_coded(format) ? 3e-4f : 1e-5f);
    for (const Schedule schedule : {Schedule{32, 3, 8}, {16, 100'000, 1}}) {
      EXPECT_TRUE(run(ElementType::kFloat16, schedule) == decoded) << "pages of " << schedule.page_tokens;
    }
  }
  EXPECT_GT(split_steps, 0);
}

TEST_P(PagedAttention, ALayerThatReusesKvGivesTheBitsOfItsOwner) {
  make_sequences({4, 2, 18}, {kKeyTile + 41, 3});
  for (const int window : {0, 21}) {
    plan.window = window;
    format = window > 0 ? CacheFormat::kInt8 : CacheFormat::kPlain;
    reuses_kv = false;
    const std::vector<Floats> owned = run(ElementType::kBFloat16, {.most_chunk_tokens = 100'000});
    reuses_kv = true;
    for (const Schedule schedule : {Schedule{32, 2, 8}, {16, 150, 1}}) {
      EXPECT_TRUE(run(ElementType::kBFloat16, schedule) == owned) << "window " << window;
    }
  }
  EXPECT_GT(split_steps, 0);
}

class LibraryAttention : public OnEachInstructionSet {
 protected:
  // Both ways of reading a cache, with one row or two at a time, and sizes that are no whole vectors.
  static constexpr op::Heads kHeads[] = {{1, 1, 1},  {5, 5, 16},  {6, 2, 32}, {12, 1, 16},
                                         {4, 2, 37}, {1, 1, 256}, {18, 9, 16}};

  // Runs the call on one thread and on many, which must agree to the bit, and then its twin.
  template <typename Operation>
  void expect_twin(OperatorCases& cases, Operation operation, ElementType type, float tolerance = 3e-5f) {
    const std::size_t count =
        std::size_t{1} * operation.tokens * operation.heads.query * operation.heads.size;
    const auto output = [&](ThreadPool& pool) {
      operation.out = reinterpret_cast<float*>(cases.allocate(count * bytes_of(type)));
      const int bytes = round_up(workspace_bytes(operation, pool.threads()), op::kWorkspaceAlignment);
      run(operation, cases.allocate(bytes), pool);
      Floats values(count);
      for (std::size_t i = 0; i < count; ++i) values[i] = load_element(type, operation.out, i);
      return values;
    };
    const Floats got = output(one_thread);
    EXPECT_TRUE(output(many_threads) == got);
    const Floats wanted = reference::run(operation);
    const float half_rounding = type == ElementType::kFloat16 ? 0x1p-11f : 0x1p-8f;
    const float rounding = type == ElementType::kFloat32 ? 0 : half_rounding;
    for (std::size_t i = 0; i < count; ++i) {
      ASSERT_NEAR(got[i], wanted[i], tolerance + dot_error(type) + rounding * std::abs(wanted[i]))
          << "at " << i;
    }
  }

  ThreadPool one_thread{1};
  ThreadPool many_threads{3};
};
INSTANTIATE_ON_EACH_INSTRUCTION_SET(LibraryAttention);

TEST_P(LibraryAttention, PagedMatchesItsTwinWithAnyOptions) {
  for (int seed = 0; seed < 42; ++seed) {
    SCOPED_TRACE(seed);
    OperatorCases cases(seed);
    const ElementType type = kAllTypes[seed % 3];
    const std::vector<int> lengths{cases.between(1, 50), 0, cases.between(250, 530), 48, 1};
    expect_twin(cases, cases.paged(kHeads[seed % 7], type, lengths, seed % 2 == 1), type);
  }
}

TEST_P(LibraryAttention, FusedMatchesItsTwinWithAnyWindow) {
  for (int seed = 0; seed < 28; ++seed) {
    SCOPED_TRACE(seed);
    OperatorCases cases(seed);
    const ElementType type = kAllTypes[seed % 3];
    const int window = std::array{op::kMaxContext, 1, cases.between(2, 30), 270}[seed % 4];
    expect_twin(cases,
                cases.fused(kHeads[seed % 7], type, {0, 9, cases.between(240, 255), 510, 300},
                            {cases.between(1, 70), 0, 20, cases.between(2, 8), 1}, window),
                type);
  }
}

TEST_P(LibraryAttention, FewLongSequencesMatchTheirTwins) {
  for (int seed = 0; seed < 14; ++seed) {
    SCOPED_TRACE(seed);
    OperatorCases cases(seed);
    const ElementType type = kAllTypes[seed % 3];
    const op::Heads heads = kHeads[seed % 7];
    expect_twin(cases, cases.paged(heads, type, {512, cases.between(600, 1100)}, seed % 2 == 1), type);
    const int window = seed % 2 == 0 ? op::kMaxContext : 530;
    expect_twin(cases, cases.fused(heads, type, {1040, 767}, {1, 2}, window), type);
  }
}

TEST(LibraryWorkspace, DoesNotShrinkAsACallGrows) {
  op::Paged paged{.heads = {32, 8, 128}, .pages = {.max_context = 100'000}};
  std::size_t smaller = 0;
  for (paged.tokens = 1; paged.tokens < 100; ++paged.tokens) {
    EXPECT_GE(workspace_bytes(paged, 4), std::exchange(smaller, workspace_bytes(paged, 4))) << paged.tokens;
  }
}

TEST_P(LibraryAttention, DenseMatchesItsTwinForAnyHeadSize) {
  OperatorCases cases(1);
  for (const auto [tokens, heads, size] :
       {std::array{1, 2, 1}, {7, 3, 48}, {530, 2, 3}, {40, 1, 1024}, {9, 1, 1021}}) {
    SCOPED_TRACE(size);
    expect_twin(cases, cases.dense(tokens, heads, size, 1), ElementType::kFloat32);
    expect_twin(cases, cases.dense(tokens, heads, size, 6), ElementType::kFloat32, 5e-3f);
  }
}

}  // namespace
}  // namespace quire::cpu
