#include "kernels/cpu/gated_delta.h"

#include "kernels/cpu/thread_pool.h"
#include "tests/kernels/cpu/fixture.h"
#include "tests/support/gated_delta_cases.h"

namespace quire::cpu {
namespace {

DeltaCase::Run delta_runner(const DeltaCase& test, ThreadPool& pool, int most_parts = 1) {
  const DeltaLayout layout{test.shape, test.held_tokens};
  return
      [&, layout, most_parts, slots = std::vector(DeltaCase::kSlots * layout.slot_floats(), NAN),
       scratch = std::vector(pool.threads() * layout.scratch_floats(), NAN)](const DeltaStep& step) mutable {
        OwnedRows qkvz(step.qkvz, test.shape.qkvz_columns());
        OwnedRows ba(step.ba, 2 * test.shape.value_heads);
        OwnedRows out(qkvz.rows().count, test.shape.out_columns());
        const GatedDelta delta{.layout = layout,
                               .slices = step.slices,
                               .states = step.states,
                               .slots = slots.data(),
                               .slot_stride = layout.slot_floats(),
                               .qkvz = qkvz.rows(),
                               .ba = ba.rows(),
                               .out = out.rows(),
                               .conv = test.weights.conv.data(),
                               .a_log = test.weights.a_log.data(),
                               .dt_bias = test.weights.dt_bias.data(),
                               .norm = test.weights.norm.data(),
                               .epsilon = test.weights.epsilon,
                               .parts = std::min(most_parts, layout.column_units())};
        run_gated_delta(delta, scratch.data(), pool);
        return out.values();
      };
}

using GatedDeltaTest = OnEachInstructionSet;
INSTANTIATE_ON_EACH_INSTRUCTION_SET(GatedDeltaTest);

TEST_P(GatedDeltaTest, MatchesTheReferenceAtAnySize) {
  const std::pair<GatedDeltaShape, int> cases[] = {{{2, 6, 8, 24, 4}, 70},
                                                   {{3, 3, 17, 5, 1}, 9},
                                                   {{1, 2, 128, 128, 4}, 6},
                                                   {{1, 1, kMaxDeltaHeadDim, 33, kMaxConvTaps}, 10},
                                                   {{1, 1, 3, kMaxDeltaHeadDim, 2}, 4}};
  ThreadPool pool(1);
  for (const auto& [shape, tokens] : cases) {
    const DeltaCase test(shape, 0, tokens, ElementType::kFloat32);
    expect_near(test.run_whole(delta_runner(test, pool)), test.wanted(), 2e-4f);
  }
}

TEST_P(GatedDeltaTest, GivesTheSameBitsInAnyStepsOnAnyThreads) {
  const std::pair<GatedDeltaShape, int> cases[] = {
      {{2, 4, 24, 40, 4}, 3}, {{1, 2, 7, 9, 1}, 0}, {{1, 1, 16, 16, kMaxConvTaps}, 1}, {{1, 1, 8, 8, 2}, 40}};
  ThreadPool one(1);
  ThreadPool three(3);
  for (const auto& [shape, held_tokens] : cases) {
    DeltaCase test(shape, held_tokens, 75, ElementType::kFloat32);
    test.expect_same_bits_in_any_steps(delta_runner(test, three), test.run_whole(delta_runner(test, one)),
                                       60);
  }
}

TEST_P(GatedDeltaTest, GivesTheSameBitsWithAHeadInParts) {
  ThreadPool one(1);
  ThreadPool three(3);
  for (const int parts : {2, 3}) {
    DeltaCase test({1, 2, 8, 70, 4}, 3, 75, ElementType::kFloat32);
    test.expect_same_bits_in_any_steps(delta_runner(test, three, parts),
                                       test.run_whole(delta_runner(test, one)), 20);
  }
}

TEST(GatedDeltaParts, AreOnlyForLongSlicesAndThreadsThatWouldBeIdle) {
  const DeltaLayout layout{{16, 48, 128, 128, 4}};
  const SequenceSlice prompt[] = {{.tokens = 512}};
  const SequenceSlice decode[] = {{.tokens = 1}};
  EXPECT_EQ(count_delta_parts(layout, prompt, 8), 1);
  EXPECT_EQ(count_delta_parts(layout, prompt, 96), 2);
  EXPECT_EQ(count_delta_parts(layout, decode, 96), 1);
}

}  // namespace
}  // namespace quire::cpu
