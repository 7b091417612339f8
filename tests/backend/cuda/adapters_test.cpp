#include "checkpoint/quantize.h"
#include "tests/backend/cuda/adapted_rig.h"

namespace quire::cuda {
namespace {

using Adapters = OnSomeGpus;
INSTANTIATE_ON_SOME_GPUS(Adapters);

constexpr std::array kSlotOfSequence{2, kNoAdapter, 0, 2, 1};

// Prompts whose last rows are the outputs, and then decodes that are padded to a graph.
std::vector<Floats> answers_of_a_crowd(const AdaptedRig& rig) {
  for (int slot = 0; slot < 3; ++slot) rig.write_adapter(slot, slot + 1);
  std::vector<AdaptedRig::Slice> slices;
  slices.reserve(kSlotOfSequence.size());
  for (const int slot : kSlotOfSequence) slices.push_back({static_cast<int>(slices.size()), slot, 0, 3});
  std::vector<Floats> answers = rig.step(slices);
  for (AdaptedRig::Slice& slice : slices) slice = {slice.sequence, slice.adapter, 3};
  for (int sequence = 0; const Floats& more : rig.step(slices))
    std::ranges::copy(more, std::back_inserter(answers[sequence++]));
  return answers;
}

// The CPU's activations are float32. Over 16 adapters, float16 moved a logprob by up to 0.002, and in the
// hybrid by up to 0.01, where an adapter moves it by 0.3 or more.
TEST_P(Adapters, MatchTheCpu) {
  for (const bool is_hybrid : {false, true}) {
    const std::vector<Floats> wanted = answers_of_a_crowd(AdaptedRig({.gpus = 0, .is_hybrid = is_hybrid}));
    const std::vector<Floats> found = answers_of_a_crowd(AdaptedRig({.gpus = gpus, .is_hybrid = is_hybrid}));
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_TRUE(are_close(found[i], wanted[i], 0, is_hybrid ? 0.02f : 0.005f))
          << i << (is_hybrid ? " of a hybrid" : "");
      if (i > 0) {
        EXPECT_FALSE(are_close(wanted[i], wanted[i - 1], 0, 0.1f)) << i;
      }
    }
  }
}

TEST_P(Adapters, HaveTheBitsThatTheyHaveAloneAndLeaveTheModelItsOwn) {
  for (const auto& scheme : {std::optional<Scheme>(), {kInt4Scheme}, {kFp8Scheme}}) {
    if (gpus > 1 && scheme == kFp8Scheme)
      continue;  // A GPU's share of the heads is too narrow for FP8 arithmetic.
    const std::vector<Floats> together =
        answers_of_a_crowd(AdaptedRig({.gpus = gpus, .quantization = scheme}));
    const AdaptedRig alone({.gpus = gpus, .slots = 1, .enforce_eager = true, .quantization = scheme});
    alone.write_adapter(0, kSlotOfSequence[3] + 1);
    EXPECT_EQ(together[3], alone.answer(0));
    EXPECT_NE(together[3], together[1]);
    EXPECT_EQ(together[1],
              AdaptedRig({.gpus = gpus, .slots = 0, .enforce_eager = true, .quantization = scheme})
                  .answer(kNoAdapter));
  }
}

}  // namespace
}  // namespace quire::cuda
