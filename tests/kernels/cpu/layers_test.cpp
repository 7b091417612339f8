#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/norm.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/cpu/owned_matrix.h"

namespace quire::cpu {
namespace {

using reference::Floats;

class Layers : public OnEachInstructionSet {
 protected:
  // Products with these have a deviation of about 1.
  Floats weights(int outputs, int inputs, ElementType type) {
    return random_floats(outputs * inputs, random, 1 / std::sqrt(inputs), type);
  }
};
INSTANTIATE_ON_EACH_INSTRUCTION_SET(Layers);

TEST_P(Layers, ProductMatchesItsTwinAtEveryEdge) {
  for (const ElementType type : kAllTypes) {
    for (const auto [rows, outputs, inputs] :
         {std::array{1, 1, 1}, {2, 64, 64}, {7, 70, 33}, {101, 17, 48}, {9, 20, 3301}}) {
      SCOPED_TRACE(testing::Message() << name_of(type) << " " << rows << "x" << outputs << "x" << inputs);
      const Floats in = random_floats(rows * inputs, random);
      const Floats top = weights(outputs, inputs, type);
      const Floats bottom = weights(outputs, inputs, type);
      Floats stacked = top;
      stacked.insert(stacked.end(), bottom.begin(), bottom.end());
      expect_near(OwnedMatrix(type, {top, bottom}, inputs, false).multiply(in),
                  reference::linear(in, stacked, inputs), 2e-5f);
      expect_near(
          OwnedMatrix(type, {top, bottom}, inputs, true).multiply(in),
          reference::activate(reference::linear(in, top, inputs), reference::linear(in, bottom, inputs)),
          4e-5f);
    }
  }
}

TEST_P(Layers, DotInstructionMultipliesTheRoundedInputs) {
  const Floats in = random_floats(13 * 1601, random);
  Floats rounded = in;
  for (float& x : rounded) x = round_to(ElementType::kBFloat16, x);
  const Floats matrix = weights(70, 1601, ElementType::kBFloat16);
  expect_near(OwnedMatrix(ElementType::kBFloat16, {matrix}, 1601, false).multiply(in, {.bfloat16 = true}),
              reference::linear(rounded, matrix, 1601), 2e-5f);
}

TEST_P(Layers, ARowsProductHasTheSameBitsAmongAnyNumberOfRows) {
  constexpr int kInputs = 1600;
  const Floats in = random_floats(100 * kInputs, random);
  for (const auto& [type, dot] : {std::pair(ElementType::kFloat32, Dots()),
                                  {ElementType::kFloat16, {}},
                                  {ElementType::kBFloat16, {}},
                                  {ElementType::kBFloat16, {.bfloat16 = true}}}) {
    const OwnedMatrix matrix(type, {weights(40, kInputs, type), weights(40, kInputs, type)}, kInputs, true);
    const Floats all = matrix.multiply(in, dot);
    for (int rows = 1; rows <= 13; ++rows) {
      EXPECT_EQ(matrix.multiply(std::span(in).last(rows * kInputs), dot),
                Floats(all.end() - rows * 40, all.end()));
    }
  }
}

TEST_P(Layers, SwigluSurvivesHugeGates) {
  const OwnedMatrix identity(ElementType::kFloat32, {{1, 0}, {0, 1}}, 2, true);
  EXPECT_EQ(identity.multiply(Floats{1e30f, 2, -1e30f, 2, 0, 2}), (Floats{2e30f, 0, 0}));
}

TEST_P(Layers, EmbeddingIsTheMatrixsRow) {
  for (const ElementType type : kAllTypes) {
    const Floats table = weights(40, 7, type);
    Floats row(7);
    unpack_output(OwnedMatrix(type, {table}, 7, false).packed(), 37, row.data());
    EXPECT_EQ(row, Floats(&table[37 * 7], &table[38 * 7]));
  }
}

TEST_P(Layers, NormAddsTheUpdateAndMatchesItsTwin) {
  for (const int columns : {1, 37, 576}) {
    Floats sum = random_floats(columns, random);
    const Floats update = random_floats(columns, random);
    const Floats gain = random_floats(columns, random);
    OwnedRows residual(sum, columns);
    OwnedRows normed(1, columns);
    add_rms_norm(residual.rows()[0], OwnedRows(update, columns).rows()[0], OwnedRows(gain, columns).rows()[0],
                 columns, 0.1f, normed.rows()[0]);
    for (int i = 0; i < columns; ++i) sum[i] += update[i];
    EXPECT_EQ(residual.values(), sum);
    expect_near(normed.values(), reference::rms_norm(sum, gain, 0.1f), 1e-5f);
  }
}

TEST_P(Layers, NormOfEachHeadMatchesItsTwin) {
  for (const AttentionShape shape : {AttentionShape{1, 1, 2}, {6, 2, 38}, {4, 1, 128}}) {
    const Floats qkv = random_floats(shape.qkv_columns(), random);
    const Floats gain = random_floats((shape.query_heads + shape.kv_heads) * shape.head_dim, random);
    Floats normed = qkv;
    normalize_heads(shape.query_heads + shape.kv_heads, shape.head_dim, gain.data(), 0.1f, normed.data());
    expect_near(normed, reference::normalize_heads(qkv, shape.qkv_columns(), shape.head_dim, gain, 0.1f),
                1e-5f);
  }
}

// The gated columns have others on both sides, which must not reach the padding.
TEST_P(Layers, GatesMatchTheirTwin) {
  for (const GateFunction function : {GateFunction::kSigmoid, GateFunction::kGelu, GateFunction::kSilu}) {
    const Floats gate = random_floats(37, random, 4);
    const Floats values = random_floats(100, random);
    OwnedRows gated(gate, 37);
    apply_gate(function, gated.rows()[0], OwnedRows(values, 100).rows()[0] + 3, 37);
    expect_near(gated.values(), reference::apply_gate(function, gate, std::span(values).subspan(3, 37)),
                1e-5f);
    EXPECT_EQ(gated.rows()[0][37], 0);
  }
}

TEST_P(Layers, SoftCapMatchesItsTwinAndKeepsARowBroken) {
  const Floats logits = random_floats(70, random, 40);
  OwnedRows capped(logits, 70);
  soft_cap(capped.rows()[0], 70, 30);
  expect_near(capped.values(), reference::soft_cap(logits, 30), 1e-5f);
  OwnedRows broken(Floats{NAN, INFINITY}, 2);
  soft_cap(broken.rows()[0], 2, 30);
  EXPECT_TRUE(std::isnan(broken.rows()[0][0]) && std::isnan(broken.rows()[0][1]));
}

}  // namespace
}  // namespace quire::cpu
