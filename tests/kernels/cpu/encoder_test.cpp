#include "kernels/cpu/encoder.h"

#include "kernels/cpu/norm.h"
#include "kernels/reference/encoder.h"
#include "tests/kernels/cpu/owned_matrix.h"
#include "tests/support/slices_of.h"

namespace quire::cpu {
namespace {

using reference::Floats;

class Encoder : public OnEachInstructionSet {
 protected:
  static Floats attend_all(const EncoderHeads& shape, const Floats& qkv, const std::vector<int>& lengths) {
    OwnedRows in(qkv, 3 * shape.columns());
    OwnedRows out(in.rows().count, shape.columns());
    std::vector<EncoderTask> tasks;
    plan_encoder_attention(slices_of(lengths), shape.heads, tasks);
    for (const EncoderTask& task : tasks) attend_whole(shape, in.rows(), out.rows(), task);
    return out.values();
  }

  // Through a GEMM by 1.
  static Floats applied(Nonlinearity function, const Floats& values, float bias = 0) {
    const OwnedMatrix one(ElementType::kFloat32, {{1}}, 1, false);
    OwnedRows in(values, 1);
    OwnedRows out(static_cast<int>(values.size()), 1);
    Product product{
        .in = in.rows(), .matrix = one.packed(), .out = out.rows(), .bias = &bias, .nonlinearity = function};
    ThreadPool pool(1);
    multiply({&product, 1}, {}, pool);
    Floats results(values.size());
    for (int row = 0; row < std::ssize(values); ++row) results[row] = out.rows()[row][0];
    return results;
  }
};
INSTANTIATE_ON_EACH_INSTRUCTION_SET(Encoder);

TEST_P(Encoder, AttentionMatchesItsReferenceAtEveryEdge) {
  for (const auto [heads, head_dim, tokens] : {std::array{1, 2, 1},
                                               {3, 32, 17},
                                               {2, 6, 47},
                                               {1, 64, 49},
                                               {1, 26, 99},
                                               {1, kMaxEncoderHeadDim, 65}}) {
    SCOPED_TRACE(testing::Message() << heads << "x" << head_dim << "x" << tokens);
    const EncoderHeads shape{heads, head_dim};
    const Floats qkv = random_floats(tokens * 3 * shape.columns(), random, 2);
    expect_near(attend_all(shape, qkv, {tokens}), reference::attend_whole(shape, qkv), 3e-5f);
  }
}

TEST_P(Encoder, ASequenceAttendsWithTheSameBitsBetweenBrokenOnes) {
  const EncoderHeads shape{2, 32};
  const int width = shape.columns();
  const Floats own = random_floats(70 * 3 * width, random);
  Floats all(5 * 3 * width, NAN);
  all.insert(all.end(), own.begin(), own.end());
  all.resize(all.size() + 3 * 3 * width, INFINITY);
  const Floats together = attend_all(shape, all, {5, 70, 3});
  EXPECT_EQ(Floats(together.begin() + 5 * width, together.end() - 3 * width), attend_all(shape, own, {70}));
  EXPECT_TRUE(std::isnan(together.front()) && std::isnan(together.back()));
}

TEST_P(Encoder, NonlinearitiesMatchTheirReferenceAndKeepNaN) {
  Floats values{-1e4f, 50};
  for (int step = -900; step <= 900; ++step) values.push_back(static_cast<float>(step) / 128);
  Floats biased = values;
  for (float& value : biased) value += 0.5f;
  for (const Nonlinearity function : {Nonlinearity::kNone, Nonlinearity::kGelu, Nonlinearity::kTanhGelu,
                                      Nonlinearity::kRelu, Nonlinearity::kTanh}) {
    expect_near(applied(function, values, 0.5f), reference::apply(function, biased), 1e-6f);
    EXPECT_TRUE(std::isnan(applied(function, {NAN})[0]));
  }
}

TEST_P(Encoder, LayerNormMatchesItsReferenceFarFromZero) {
  for (const int columns : {2, 16, 37, 384}) {
    Floats sum = random_floats(columns, random);
    const Floats update(columns, 20);
    const Floats gain = random_floats(columns, random);
    const Floats bias = random_floats(columns, random);
    OwnedRows residual(sum, columns);
    add_layer_norm(residual.rows()[0], OwnedRows(update, columns).rows()[0],
                   OwnedRows(gain, columns).rows()[0], OwnedRows(bias, columns).rows()[0], columns, 1e-12f);
    for (float& value : sum) value += 20;
    expect_near(residual.values(), reference::layer_norm(sum, gain, bias, 1e-12f), 3e-5f);
  }
}

TEST_P(Encoder, PoolingMatchesItsReferenceAndKeepsNaN) {
  for (const RowPooling pooling : {RowPooling::kMean, RowPooling::kMax}) {
    const Floats values = random_floats(9 * 37, random);
    OwnedRows in(values, 37);
    OwnedRows out(1, 37);
    pool_rows(pooling, in.rows(), 37, out.rows()[0]);
    expect_near(out.values(), reference::pool(pooling, values, 37), 1e-6f);
    in.rows()[4][0] = NAN;
    pool_rows(pooling, in.rows(), 37, out.rows()[0]);
    EXPECT_TRUE(std::isnan(out.rows()[0][0]));
  }
}

}  // namespace
}  // namespace quire::cpu
