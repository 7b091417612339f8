#include "kernels/cuda/gated_delta.h"

#include "tests/kernels/cuda/on_device.h"
#include "tests/support/gated_delta_cases.h"

namespace quire::cuda {
namespace {

// Each step has padding after its rows and its slices, as in a graph.
class DeltaRunner {
 public:
  DeltaRunner(const DeltaCase& test, ElementType type)
      : layout_{test.shape, test.held_tokens},
        type_(type),
        epsilon_(test.weights.epsilon),
        slots_(DeltaCase::kSlots * layout_.slot_bytes()),
        conv_(test.weights.conv),
        a_log_(test.weights.a_log),
        dt_bias_(test.weights.dt_bias),
        norm_(test.weights.norm) {}

  Floats operator()(const DeltaStep& step) const {
    const int rows = step.slices.back().first_row + step.slices.back().tokens;
    std::vector<DeltaSlice> slices(step.slices.size() + 1);
    std::vector<std::int32_t> slice_of_row(rows + 2);
    DeltaPlan{slices, slice_of_row}.fill(step.slices, step.states);
    const DeviceArray sent_slices(slices);
    const DeviceArray sent_rows(slice_of_row);
    const DeviceRows qkvz(type_, step.qkvz, layout_.shape.qkvz_columns());
    const DeviceRows ba(ElementType::kFloat32, step.ba, 2 * layout_.shape.value_heads);
    const DeviceRows out(type_, rows, layout_.shape.out_columns());
    const DeviceArray<float> scratch(layout_.scratch_bytes(rows, step.slices.size()) / sizeof(float));
    const DeltaOperands operands{.layout = layout_,
                                 .type = type_,
                                 .slots = slots_.data(),
                                 .slot_stride = layout_.slot_bytes(),
                                 .qkvz = qkvz.data(),
                                 .ba = ba.floats(),
                                 .out = out.data(),
                                 .conv = conv_.data(),
                                 .a_log = a_log_.data(),
                                 .dt_bias = dt_bias_.data(),
                                 .norm = norm_.data(),
                                 .epsilon = epsilon_,
                                 .scratch = scratch.data()};
    check(
        gated_delta(operands, {{sent_slices.data(), slices.size()}, {sent_rows.data(), slice_of_row.size()}},
                    nullptr),
        "launch");
    EXPECT_TRUE(std::ranges::all_of(out.padding(), [](float x) { return std::isnan(x); }))
        << "the padding was written";
    return out.values();
  }

 private:
  DeltaLayout layout_;
  ElementType type_;
  float epsilon_;
  DeviceArray<std::byte> slots_;
  DeviceArray<float> conv_;
  DeviceArray<float> a_log_;
  DeviceArray<float> dt_bias_;
  DeviceArray<float> norm_;
};

using GatedDeltaTest = GpuTest;

TEST_F(GatedDeltaTest, MatchesTheReferenceAtAnySize) {
  const std::pair<GatedDeltaShape, int> cases[] = {{{2, 6, 8, 24, 4}, 37},
                                                   {{3, 3, 17, 5, 1}, 9},
                                                   {{1, 2, 128, 128, 4}, 6},
                                                   {{1, 1, kMaxDeltaHeadDim, 33, kMaxConvTaps}, 18},
                                                   {{1, 1, 3, kMaxDeltaHeadDim, 2}, 4}};
  for (const ElementType type : kHalfTypes) {
    for (const auto& [shape, tokens] : cases) {
      const DeltaCase test(shape, 0, tokens, type);
      const DeltaRunner runner(test, type);
      EXPECT_TRUE(are_close(test.run_whole(std::cref(runner)), test.wanted(), rounding_of(type), 2e-4f));
    }
  }
}

TEST_F(GatedDeltaTest, GivesTheSameBitsInAnySteps) {
  const std::pair<GatedDeltaShape, int> cases[] = {{{1, 2, 24, 40, 4}, 3},
                                                   {{1, 1, 7, 9, 1}, 0},
                                                   {{1, 1, 130, 16, kMaxConvTaps}, 1},
                                                   {{1, 5, 8, 8, 2}, 12}};
  for (const auto& [shape, held_tokens] : cases) {
    DeltaCase test(shape, held_tokens, 30, ElementType::kFloat16);
    const DeltaRunner runner(test, ElementType::kFloat16);
    test.expect_same_bits_in_any_steps(std::cref(runner), test.run_whole(std::cref(runner)), 30);
  }
}

}  // namespace
}  // namespace quire::cuda
