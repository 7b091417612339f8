#include "kernels/cuda/layers.h"

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/quantized_embedding.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/kernels/cuda/quantized_weights.h"

namespace quire::cuda {
namespace {

using CudaLayers = GpuTest;

constexpr int kRows = 3;
constexpr int kWidths[] = {5, 576, 2101};  // Less than one load, less than a block's, and more.

bool has_zero_padding(const DeviceRows& rows) { return rows.padding() == Floats(rows.padding().size()); }

Floats pick_rows(const Floats& values, int columns, const std::vector<std::int32_t>& rows) {
  Floats picked;
  for (const int row : rows) {
    for (int i = 0; i < columns; ++i) picked.push_back(row < 0 ? 0 : values[row * columns + i]);
  }
  return picked;
}

template <typename Body>
void for_each_type_and_width(Body body) {
  for (const ElementType type : kHalfTypes) {
    for (const int columns : kWidths) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ", " << columns << " columns");
      body(type, columns);
    }
  }
}

TEST_F(CudaLayers, EmbedAndGatherCopyTheChosenRows) {
  for_each_type_and_width([](ElementType type, int columns) {
    const Floats values = random_floats(kRows * columns, 1, type);
    const std::vector<std::int32_t> chosen = {2, 0, 2, 1};
    const DeviceRows table(type, values, columns);
    const std::vector<std::int32_t> tokens = {2, -1, 0, 2};
    const DeviceArray rows(chosen);
    const DeviceArray device_tokens(tokens);
    const DeviceRows embedded(ElementType::kFloat32, chosen.size(), columns);
    const DeviceRows gathered(type, chosen.size(), columns);
    ASSERT_EQ(embed(type, table.data(), device_tokens.span(), columns, embedded.floats(), nullptr),
              cudaSuccess);
    ASSERT_EQ(gather_rows(table.data(), rows.span(), padded(columns) * 2, gathered.data(), nullptr),
              cudaSuccess);
    EXPECT_EQ(embedded.values(), pick_rows(values, columns, tokens));
    EXPECT_EQ(gathered.values(), pick_rows(values, columns, chosen));
    EXPECT_TRUE(has_zero_padding(embedded) && has_zero_padding(gathered));
  });
}

// The widths lie on both sides of each kernel's limit.
TEST_F(CudaLayers, AddRmsNormGivesTheSameBitsInOnePassAsInTwo) {
  for (const int columns : {5, 4096, 4099, 8192, 8197}) {
    const auto run = [&](NormPasses passes, bool adds) {
      const DeviceRows residual(ElementType::kFloat32, random_floats(2 * columns, 1, ElementType::kFloat32),
                                columns);
      const DeviceRows update(ElementType::kFloat32, random_floats(2 * columns, 2, ElementType::kFloat32),
                              columns);
      const DeviceRows gain(ElementType::kFloat32, random_floats(columns, 3, ElementType::kFloat32), columns);
      const DeviceRows normed(ElementType::kFloat16, 2, columns);
      EXPECT_EQ(add_rms_norm(ElementType::kFloat16, residual.floats(), adds ? update.floats() : nullptr,
                             gain.floats(), 1e-5f, 2, columns, normed.data(), passes, nullptr),
                cudaSuccess);
      return std::vector{residual.values(), normed.values(), normed.padding()};
    };
    for (const bool adds : {false, true})
      EXPECT_TRUE(run(NormPasses::kOne, adds) == run(NormPasses::kTwo, adds)) << columns;
  }
}

TEST_F(CudaLayers, AddRmsNormMatchesItsTwin) {
  for_each_type_and_width([](ElementType type, int columns) {
    constexpr float kEpsilon = 0.25f;
    Floats sums = random_floats(kRows * columns, 1, ElementType::kFloat32);
    const Floats updates = random_floats(sums.size(), 2, ElementType::kFloat32);
    const Floats gains = random_floats(columns, 3, ElementType::kFloat32);
    const DeviceRows residual(ElementType::kFloat32, sums, columns);
    const DeviceRows update(ElementType::kFloat32, updates, columns);
    const DeviceRows gain(ElementType::kFloat32, gains, columns);
    for (const bool adds : {false, true}) {
      const DeviceRows normed(type, kRows, columns);
      ASSERT_EQ(add_rms_norm(type, residual.floats(), adds ? update.floats() : nullptr, gain.floats(),
                             kEpsilon, kRows, columns, normed.data(), NormPasses::kTwo, nullptr),
                cudaSuccess);
      for (std::size_t i = 0; adds && i < sums.size(); ++i) sums[i] += updates[i];
      EXPECT_EQ(residual.values(), sums);
      EXPECT_TRUE(are_close(normed.values(), reference::rms_norm(sums, gains, kEpsilon), rounding_of(type)));
      EXPECT_TRUE(has_zero_padding(normed));
    }
  });
}

TEST_F(CudaLayers, NormalizeHeadsMatchesItsTwin) {
  constexpr float kEpsilon = 0.25f;
  for (const ElementType type : kHalfTypes) {
    for (const AttentionShape& shape :
         {AttentionShape{3, 1, 2}, {32, 8, 6}, {5, 1, 128}, {2, 2, 130}, {1, 1, 256}}) {
      const Floats values = random_floats(kRows * shape.qkv_columns(), 1, type);
      const Floats gains =
          random_floats((shape.query_heads + shape.kv_heads) * shape.head_dim, 2, ElementType::kFloat32);
      const DeviceRows qkv(type, values, shape.qkv_columns());
      const DeviceArray gain(gains);
      const HeadNorm norm{shape.query_heads + shape.kv_heads, shape.head_dim, gain.data(), kEpsilon};
      ASSERT_EQ(normalize_heads(type, qkv.data(), kRows, shape.qkv_columns(), norm, nullptr), cudaSuccess);
      EXPECT_TRUE(
          are_close(qkv.values(),
                    reference::normalize_heads(values, shape.qkv_columns(), shape.head_dim, gains, kEpsilon),
                    rounding_of(type)))
          << name_of(type) << ", head size " << shape.head_dim;
      EXPECT_TRUE(has_zero_padding(qkv));
    }
  }
}

TEST_F(CudaLayers, AddBiasMatchesItsTwin) {
  constexpr int kHeadDim = 6;
  constexpr int kColumns = 45 * kHeadDim;
  const std::vector<RowPlace> places = {{.position = 2}, {.position = 0}, {.position = 1}};
  Floats arrays =
      random_floats(3 * kColumns, 1, ElementType::kFloat32);  // Values, centres, gains, and then RoPE's.
  for (int i = 0; i < kColumns; ++i) {
    const int gain = 1 + i / kHeadDim + i % 3;
    arrays[2 * kColumns + i] = static_cast<float>(gain);
  }
  for (int i = 0; i < kRows * kHeadDim; ++i) {
    const int angle = i / kHeadDim * (1 + i % 3);
    arrays.push_back(static_cast<float>(i % kHeadDim < 3 ? std::cos(angle) : std::sin(angle)));
  }
  const DeviceArray on_device(arrays);
  const DeviceArray device_places(places);
  for (const ElementType type : {ElementType::kFloat32, ElementType::kBFloat16, ElementType::kFloat16}) {
    for (const bool balances : {false, true}) {
      const auto bias_in = [&](const float* from) -> BiasOperands {
        if (!balances) return {kColumns, from};
        return {kColumns, from, from + kColumns, from + 2 * kColumns, from + 3 * kColumns, kHeadDim};
      };
      const Floats values = random_floats(kRows * kColumns, 2, type);
      const DeviceRows rows(type, values, kColumns);
      ASSERT_EQ(add_bias(type, rows.data(), kRows, bias_in(on_device.data()), device_places.data(), nullptr),
                cudaSuccess);
      Floats expected;
      for (int row = 0; row < kRows; ++row) {
        std::ranges::copy(reference::add_bias(pick_rows(values, kColumns, {row}), bias_in(arrays.data()),
                                              places[row].position),
                          std::back_inserter(expected));
      }
      EXPECT_TRUE(are_close(rows.values(), expected, rounding_of(type), 1e-4f)) << name_of(type) << balances;
      EXPECT_TRUE(has_zero_padding(rows));
    }
  }
}

TEST_F(CudaLayers, EmbeddingGivesExactlyTheWeightsOfEveryEncoding) {
  const std::vector<std::int32_t> chosen = {18, 0, 7, -1, 8, 13};
  const DeviceArray rows(chosen);
  for (const int columns : {5, 291}) {
    for (const Scheme& scheme : schemes_of_each_encoding(columns)) {
      const RandomBricks bricks(scheme, 1, 19, columns, 1, 1);
      const DeviceArray table(bricks.bytes);
      const DeviceRows out(ElementType::kFloat32, chosen.size(), columns);
      ASSERT_EQ(embed_quantized(scheme, table.data(), rows.span(), columns, out.floats(), nullptr),
                cudaSuccess);
      EXPECT_TRUE(out.values() == pick_rows(bricks.values(), columns, chosen)) << text_of(scheme);
      EXPECT_TRUE(has_zero_padding(out));
    }
  }
}

TEST_F(CudaLayers, ActivationMatchesItsTwin) {
  static constexpr Activation kEveryTerm{.slope = 1.7f, .cubic = 0.05f, .limit = 2, .up_offset = 1};
  for_each_type_and_width([](ElementType type, int columns) {
    Floats values = random_floats(2 * kRows * columns, 1, type, 3);
    values[0] = -200;  // The exponential overflows.
    values[1] = 200;
    const DeviceRows in(type, values, columns);
    const DeviceRows out(type, kRows, columns);
    ASSERT_EQ(activate_rows(kEveryTerm, type, in.data(), kRows, columns, type, out.data(), nullptr),
              cudaSuccess);
    const DeviceRows wide(ElementType::kFloat32, values, columns);
    const DeviceRows from_wide(type, kRows, columns);
    ASSERT_EQ(activate_rows(kEveryTerm, ElementType::kFloat32, wide.data(), kRows, columns, type,
                            from_wide.data(), nullptr),
              cudaSuccess);
    EXPECT_EQ(from_wide.values(), out.values());
    const Floats expected = reference::activate(pick_rows(values, columns, {0, 2, 4}),
                                                pick_rows(values, columns, {1, 3, 5}), kEveryTerm);
    EXPECT_TRUE(are_close(out.values(), expected, rounding_of(type)));
    EXPECT_TRUE(has_zero_padding(out));
  });
}

TEST_F(CudaLayers, GatesMatchTheirTwin) {
  for_each_type_and_width([](ElementType type, int columns) {
    for (const auto& [function, gated_type] : {std::pair{GateFunction::kSigmoid, type},
                                               {GateFunction::kGelu, ElementType::kFloat32},
                                               {GateFunction::kSilu, type}}) {
      const Floats gates = random_floats(columns, 1, type, 3);
      const Floats values = random_floats(columns + 5, 2, gated_type);
      const DeviceRows gate(type, gates, columns);
      const DeviceRows gated(gated_type, values, columns + 5);
      ASSERT_EQ(apply_gate(function, type, gate.data(), 1, columns,
                           {gated_type, gated.data(), columns + 5, 3}, nullptr),
                cudaSuccess);
      EXPECT_TRUE(are_close(gate.values(),
                            reference::apply_gate(function, gates, std::span(values).subspan(3)),
                            rounding_of(type)));
      EXPECT_TRUE(has_zero_padding(gate));
    }
  });
}

TEST_F(CudaLayers, SoftCapMatchesItsTwin) {
  const Floats values = random_floats(kRows * 1030, 1, ElementType::kFloat32, 40);
  const DeviceRows logits(ElementType::kFloat32, values, 1030);
  ASSERT_EQ(soft_cap(logits.floats(), kRows, 1030, 30, nullptr), cudaSuccess);
  // tanhf is off by up to 2 ulp, and the division and the multiplication each round.
  EXPECT_TRUE(are_close(logits.values(), reference::soft_cap(values, 30), 4 * 0x1p-23f));
}

TEST_F(CudaLayers, ConvertRowsRoundsToNearestAndPads) {
  for_each_type_and_width([](ElementType type, int columns) {
    for (const ElementType from : {ElementType::kFloat32, ElementType::kBFloat16, ElementType::kFloat16}) {
      Floats values = random_floats(kRows * columns, 1, from);
      const DeviceRows in(from, values, kRows * columns, NAN);
      const DeviceRows out(type, kRows, columns);
      ASSERT_EQ(convert_rows(from, in.data(), kRows, columns, type, out.data(), nullptr), cudaSuccess);
      for (float& value : values) value = round_to(type, value);
      EXPECT_EQ(out.values(), values);
      EXPECT_TRUE(has_zero_padding(out));
    }
  });
}

}  // namespace
}  // namespace quire::cuda
