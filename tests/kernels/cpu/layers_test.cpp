#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/product.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/cpu/fixture.h"

namespace quire::cpu {
namespace {

using reference::Floats;

class OwnedMatrix {
 public:
  OwnedMatrix(ElementType type, const std::vector<Floats>& parts, int inputs, bool gated,
              WeightFormat format = WeightFormat::kPlain)
      : packed_{.type = type, .format = format, .inputs = inputs, .gated = gated} {
    std::vector<std::vector<std::byte>> stored;
    std::vector<MatrixPart> sources;
    for (const Floats& part : parts) {
      std::byte* unaligned = stored.emplace_back(part.size() * bytes_of(type) + 1).data() + 1;
      for (std::size_t i = 0; i < part.size(); ++i) store_element(type, unaligned, i, part[i]);
      sources.push_back({unaligned, static_cast<int>(part.size()) / inputs});
      packed_.outputs = (gated ? 0 : packed_.outputs) + sources.back().outputs;
    }
    memory_.resize(packed_.bytes());
    packed_.data = memory_.data();
    for (int strip = 0; strip < packed_.strips(); ++strip) pack_strip(packed_, sources, strip);
  }

  const PackedMatrix& packed() const { return packed_; }

  Floats multiply(std::span<const float> values, bool by_dot_instruction = false) const {
    OwnedRows in(values, packed_.inputs);
    OwnedRows out(in.rows().count, packed_.outputs);
    std::vector<std::byte> rounded(rounded_bytes(in.rows().count, packed_.inputs));
    Product product{in.rows(), packed_, out.rows(), by_dot_instruction, rounded.data()};
    for (int row = 0; product.rounds_inputs() && row < in.rows().count; ++row) round_row(product, row);
    ThreadPool pool(1);
    cpu::multiply({&product, 1}, {}, pool);
    return out.values();
  }

 private:
  PackedMatrix packed_;
  std::vector<std::byte> memory_;
};

constexpr WeightFormat kQuantizedFormats[] = {WeightFormat::kInt8, WeightFormat::kInt4};

// The inputs as a quantized product rounds them, read back through an identity matrix.
Floats rounded_inputs(const Floats& in, int inputs) {
  Floats identity(inputs * inputs);
  for (int i = 0; i < inputs; ++i) identity[i * inputs + i] = 127;
  Floats rounded =
      OwnedMatrix(ElementType::kFloat32, {identity}, inputs, false, WeightFormat::kInt8).multiply(in);
  for (float& x : rounded) x /= 127;
  return rounded;
}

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
  expect_near(OwnedMatrix(ElementType::kBFloat16, {matrix}, 1601, false).multiply(in, true),
              reference::linear(rounded, matrix, 1601), 2e-5f);
}

TEST_P(Layers, QuantizedWeightsAreExactlyThoseOfTheDefinition) {
  constexpr int kOutputs = 21;
  constexpr int kInputs = 150;
  for (const WeightFormat format : kQuantizedFormats) {
    for (const ElementType type : kAllTypes) {
      Floats table = weights(kOutputs, kInputs, type);
      std::fill_n(table.begin(), kGroupSize, 0);
      table[kInputs] = 1000;
      const OwnedMatrix matrix(type, {table}, kInputs, false, format);
      Floats unpacked(table.size());
      for (int output = 0; output < kOutputs; ++output)
        unpack_output(matrix.packed(), output, &unpacked[output * kInputs]);
      EXPECT_EQ(unpacked, reference::quantized(table, kInputs, format));
    }
  }
}

TEST_P(Layers, AnOutlierCoarsensOnlyItsOwnGroupOfInputs) {
  Floats in = random_floats(4 * kGroupSize, random);
  in[0] = 1e4;
  const Floats rounded = rounded_inputs(in, in.size());
  EXPECT_NEAR(rounded[0], in[0], 40);
  expect_near(std::span(rounded).subspan(kGroupSize), std::span(in).subspan(kGroupSize), 0.025f);
}

TEST_P(Layers, QuantizedProductMatchesItsTwinAtEveryEdge) {
  for (const WeightFormat format : kQuantizedFormats) {
    for (const auto [rows, outputs, inputs] :
         {std::array{1, 1, 1}, {2, 64, 64}, {7, 70, 33}, {101, 17, 200}}) {
      SCOPED_TRACE(testing::Message()
                   << bits_of(format) << " bits " << rows << "x" << outputs << "x" << inputs);
      const Floats in = random_floats(rows * inputs, random);
      const Floats rounded = rounded_inputs(in, inputs);
      const Floats gate = weights(outputs, inputs, ElementType::kFloat32);
      const Floats up = weights(outputs, inputs, ElementType::kFloat32);
      const auto twin = [&](const Floats& matrix) {
        // NOLINTNEXTLINE(modernize-type-traits): it takes the captured `format` for a trait.
        return reference::linear(rounded, reference::quantized(matrix, inputs, format), inputs);
      };
      expect_near(OwnedMatrix(ElementType::kFloat32, {gate}, inputs, false, format).multiply(in), twin(gate),
                  2e-5f);
      expect_near(OwnedMatrix(ElementType::kFloat32, {gate, up}, inputs, true, format).multiply(in),
                  reference::activate(twin(gate), twin(up)), 4e-5f);
    }
  }
}

// Every weight is as large as it can be, with its input's sign or against it.
TEST_P(Layers, IntegerSumsNeverOverflow) {
  for (int trial = 0; trial < 200; ++trial) {
    Floats in(kGroupSize);
    const unsigned present = trial == 0 ? ~0U : random() & (trial % 2 ? ~0U : random() & random());
    for (int i = 0; i < kGroupSize; ++i) {
      in[i] = static_cast<float>(present >> i & 1) * (trial % 3 ? 1 : 1 + random() % 100 * 0.01f) *
              (trial % 5 == 4 && random() % 2 ? -1 : 1);
    }
    Floats matrix;
    for (const float sign : {127.0f, -127.0f}) {
      for (const float x : in) matrix.push_back(x < 0 ? -sign : sign);
    }
    expect_near(
        OwnedMatrix(ElementType::kFloat32, {matrix}, kGroupSize, false, WeightFormat::kInt8).multiply(in),
        reference::linear(rounded_inputs(in, kGroupSize), matrix, kGroupSize), 0.01f);
  }
}

TEST_P(Layers, QuantizingDoesNotHideWhatIsNotFinite) {
  for (const WeightFormat format : kQuantizedFormats) {
    for (const float broken : {NAN, INFINITY}) {
      const Floats sound(64, 1);
      Floats spoiled = sound;
      spoiled[37] = broken;
      EXPECT_TRUE(
          std::isnan(OwnedMatrix(ElementType::kFloat32, {spoiled}, 64, false, format).multiply(sound)[0]));
      const Floats matrix(64 * 64, 1);  // As wide as a row's padding, which a broken input reaches.
      EXPECT_TRUE(
          std::isnan(OwnedMatrix(ElementType::kFloat32, {matrix}, 64, false, format).multiply(spoiled)[0]));
    }
  }
}

TEST_P(Layers, ARowsProductHasTheSameBitsAmongAnyNumberOfRows) {
  constexpr int kInputs = 1600;
  const Floats in = random_floats(100 * kInputs, random);
  for (const auto& [type, format, dot] : {std::tuple(ElementType::kFloat32, WeightFormat::kPlain, false),
                                          {ElementType::kFloat16, WeightFormat::kPlain, false},
                                          {ElementType::kBFloat16, WeightFormat::kPlain, false},
                                          {ElementType::kBFloat16, WeightFormat::kPlain, true},
                                          {ElementType::kBFloat16, WeightFormat::kInt8, false},
                                          {ElementType::kBFloat16, WeightFormat::kInt4, false}}) {
    const OwnedMatrix matrix(type, {weights(40, kInputs, type), weights(40, kInputs, type)}, kInputs, true,
                             format);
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
  for (const GateFunction function : {GateFunction::kSigmoid, GateFunction::kGelu}) {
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
