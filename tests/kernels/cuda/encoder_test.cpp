#include "kernels/cuda/encoder.h"

#include <algorithm>
#include <array>

#include "kernels/reference/encoder.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/support/slices_of.h"

namespace quire::cuda {
namespace {

using CudaEncoder = GpuTest;

Floats rows_in(const Floats& values, int columns, const SequenceSlice& slice) {
  const auto first = values.begin() + slice.first_row * columns;
  return {first, first + slice.tokens * columns};
}

bool is_all_nan(const Floats& values) {
  return std::ranges::all_of(values, [](float value) { return std::isnan(value); });
}

// Also checks that the padding and the row after the last are left alone. The input's padding is NaN.
Floats attend_sequences(ElementType type, const EncoderHeads& shape, const Floats& qkv,
                        const std::vector<SequenceSlice>& slices) {
  std::vector<QueryTile> tiles(count_query_tiles(slices));
  plan_query_tiles(slices, tiles);
  const DeviceArray sent(tiles);
  const int rows = slices.back().first_row + slices.back().tokens;
  const DeviceRows in(type, qkv, 3 * shape.columns(), NAN);
  const DeviceRows out(type, rows + 1, shape.columns());
  EXPECT_EQ(attend_whole(type, shape, in.data(), sent.span(), out.data(), nullptr), cudaSuccess);
  const Floats values = out.values();
  EXPECT_TRUE(is_all_nan(out.padding()) && is_all_nan(rows_in(values, shape.columns(), {rows, 1})));
  return rows_in(values, shape.columns(), {0, rows});
}

// The lengths lie on both sides of a warp's queries and of a tile, and the last goes round the stages.
TEST_F(CudaEncoder, AttentionMatchesItsReferenceWithTheSameBitsAloneAndInABatch) {
  const std::vector<SequenceSlice> slices = slices_of({17, 1, 64, 16, 65, 200});
  for (int variant = 0; const int head_dim : {2, 26, 32, 32, 40, 64, 64, 126, 128}) {
    const ElementType type = kHalfTypes[variant++ % 2];
    SCOPED_TRACE(testing::Message() << name_of(type) << ", heads of " << head_dim);
    const EncoderHeads shape{head_dim <= 32 ? 3 : 1, head_dim};
    const int columns = shape.columns();
    const Floats qkv = random_floats(363 * 3 * columns, variant, type, 1.5f);
    const Floats batch = attend_sequences(type, shape, qkv, slices);
    for (const SequenceSlice& slice : slices) {
      const Floats own = rows_in(qkv, 3 * columns, slice);
      const Floats found = rows_in(batch, columns, slice);
      EXPECT_TRUE(
          are_close(found, reference::attend_whole(shape, own), rounding_of(type), 3 * rounding_of(type)));
      EXPECT_TRUE(attend_sequences(type, shape, own, slices_of({slice.tokens})) == found) << slice.tokens;
    }
  }
}

// Scores rise by hundreds from tile to tile in one head, and fall in the other.
TEST_F(CudaEncoder, AttentionFollowsAMaximumThatMoves) {
  constexpr ElementType kType = ElementType::kFloat16;
  constexpr EncoderHeads kShape{2, 8};
  constexpr int kTokens = 300;
  Floats qkv = random_floats(kTokens * 48, 1, kType);
  for (int token = 0; token < kTokens; ++token) {
    qkv[token * 48] = 4;
    qkv[token * 48 + 8] = -4;
    qkv[token * 48 + 16] = qkv[token * 48 + 24] = static_cast<float>(token + 500);
  }
  EXPECT_TRUE(are_close(attend_sequences(kType, kShape, qkv, slices_of({kTokens})),
                        reference::attend_whole(kShape, qkv), 0, 4e-3f));
}

TEST_F(CudaEncoder, AValueThatIsNotFiniteBreaksOnlyItsOwnSequence) {
  constexpr ElementType kType = ElementType::kBFloat16;
  constexpr EncoderHeads kShape{1, 8};
  const std::vector<SequenceSlice> slices = slices_of({5, 3, 7});
  const Floats qkv = random_floats(15 * 24, 1, kType);
  const Floats sound = attend_sequences(kType, kShape, qkv, slices);
  for (const int part : {1, 2}) {
    Floats broken = qkv;
    std::fill_n(broken.begin() + 5 * 24 + part * 8, 8, NAN);
    const Floats found = attend_sequences(kType, kShape, broken, slices);
    EXPECT_TRUE(is_all_nan(rows_in(found, 8, slices[1])));
    for (const int other : {0, 2})
      EXPECT_EQ(rows_in(found, 8, slices[other]), rows_in(sound, 8, slices[other]));
  }
}

// The mean is far from 0, and the widest row is more than a warp holds.
TEST_F(CudaEncoder, LayerNormMatchesItsReference) {
  constexpr ElementType kFloat32 = ElementType::kFloat32;
  constexpr int kRows = 5;
  constexpr float kEpsilon = 0.25f;
  for (int variant = 0; const int columns : {5, 384, 1024, 1301}) {
    for (const bool adds : {false, true}) {
      const ElementType type = kHalfTypes[++variant / 2 % 2];
      Floats sums = random_floats(kRows * columns, 1, kFloat32);
      for (float& sum : sums) sum += 100;
      const Floats updates = random_floats(sums.size(), 2, kFloat32);
      const Floats gains = random_floats(columns, 3, kFloat32);
      const Floats biases = random_floats(columns, 4, kFloat32);
      const DeviceRows residual(kFloat32, sums, columns);
      const DeviceRows update(kFloat32, updates, columns);
      const DeviceRows gain(kFloat32, gains, columns);
      const DeviceRows bias(kFloat32, biases, columns);
      const DeviceRows copy(type, kRows, columns);
      ASSERT_EQ(add_layer_norm(type,
                               {kRows, columns, residual.floats(), adds ? update.floats() : nullptr,
                                gain.floats(), bias.floats(), kEpsilon, copy.data()},
                               nullptr),
                cudaSuccess);
      if (adds) std::ranges::transform(sums, updates, sums.begin(), std::plus());
      Floats normed = residual.values();
      EXPECT_TRUE(are_close(normed, reference::layer_norm(sums, gains, biases, kEpsilon), 0, 1e-4f))
          << columns;
      for (float& value : normed) value = round_to(type, value);
      EXPECT_EQ(copy.values(), normed);
      EXPECT_EQ(copy.padding(), Floats(copy.padding().size()));
      EXPECT_EQ(residual.padding(), copy.padding());
    }
  }
}

TEST_F(CudaEncoder, AddsARowOfEachTable) {
  constexpr int kColumns = 261;
  Floats values = random_floats(3 * kColumns, 1, ElementType::kFloat32);
  const Floats first = random_floats(4 * kColumns, 2, ElementType::kFloat32);
  const Floats second = random_floats(2 * kColumns, 3, ElementType::kFloat32);
  const std::vector<std::int32_t> first_rows{3, 0, 2};
  const std::vector<std::int32_t> second_rows{0, 1, 1};
  const DeviceRows sums(ElementType::kFloat32, values, kColumns);
  const std::array tables{DeviceArray(first), DeviceArray(second)};
  const std::array rows{DeviceArray(first_rows), DeviceArray(second_rows)};
  ASSERT_EQ(add_table_rows(sums.floats(), 3, kColumns, {tables[0].data(), rows[0].data()},
                           {tables[1].data(), rows[1].data()}, nullptr),
            cudaSuccess);
  for (int i = 0; i < 3 * kColumns; ++i) {
    values[i] += first[first_rows[i / kColumns] * kColumns + i % kColumns];
    values[i] += second[second_rows[i / kColumns] * kColumns + i % kColumns];
  }
  EXPECT_EQ(sums.values(), values);
  EXPECT_EQ(sums.padding(), Floats(sums.padding().size()));
}

// The last sequence has a NaN in each column, before a larger value.
TEST_F(CudaEncoder, PoolsEachSequenceFromItsGivenRow) {
  constexpr int kColumns = 261;
  const std::vector<SequenceSlice> slices = slices_of({1, 40, 6, 3});
  const std::vector<std::int32_t> first_rows{0, 4, 46, 47};
  Floats values = random_floats(50 * kColumns, 1, ElementType::kFloat32);
  std::fill_n(values.begin() + 48 * kColumns, kColumns, NAN);
  const DeviceRows in(ElementType::kFloat32, values, kColumns);
  const DeviceArray sent_slices(slices);
  const DeviceArray sent_rows(first_rows);
  for (const RowPooling pooling : {RowPooling::kMean, RowPooling::kMax}) {
    const DeviceRows out(ElementType::kFloat32, slices.size(), kColumns);
    ASSERT_EQ(pool_rows(pooling, in.floats(), kColumns, sent_slices.span(), sent_rows.data(), out.floats(),
                        nullptr),
              cudaSuccess);
    for (int i = 0; i < 3; ++i) {
      const Floats pooled =
          rows_in(values, kColumns, {first_rows[i], slices[i + 1].first_row - first_rows[i]});
      EXPECT_TRUE(are_close(rows_in(out.values(), kColumns, {i, 1}),
                            reference::pool(pooling, pooled, kColumns), 1e-6f));
    }
    EXPECT_TRUE(is_all_nan(rows_in(out.values(), kColumns, {3, 1})));
    EXPECT_EQ(out.padding(), Floats(out.padding().size()));
  }
}

}  // namespace
}  // namespace quire::cuda
