// What the Gated DeltaNet kernels of every device have to pass.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "kernels/attention.h"
#include "kernels/reference/gated_delta.h"
#include "tests/support/random_floats.h"

namespace quire {

struct DeltaStep {
  std::vector<SequenceSlice> slices;
  std::vector<StateSlice> states;
  reference::Floats qkvz;
  reference::Floats ba;
};

// One layer with random weights, and one sequence of random inputs.
class DeltaCase {
 public:
  static constexpr int kSlots = 12;

  // Gives a step's rows of `out`. It keeps kSlots slots between steps, which start as NaN.
  using Run = std::function<reference::Floats(const DeltaStep&)>;

  DeltaCase(const GatedDeltaShape& layer, int held, int tokens, ElementType type)
      : shape(layer), held_tokens(held), tokens_(tokens) {
    weights = {random_floats(shape.conv_taps * shape.conv_columns(), random_, 0.5f),
               random_floats(shape.value_heads, random_), random_floats(shape.value_heads, random_),
               random_floats(shape.value_dim, random_), 1e-6f};
    qkvz = random_floats(tokens * shape.qkvz_columns(), random_, 1, type);
    ba = random_floats(tokens * 2 * shape.value_heads, random_, 2);
    // One head remembers for long, and there are tokens that wipe a state.
    weights.a_log[0] = -5;
    for (int token = 5; token < tokens; token += 11) ba[(2 * token + 2) * shape.value_heads - 1] = 95;
  }

  reference::Floats wanted() const { return reference::gated_delta(shape, weights, qkvz, ba); }

  reference::Floats run_whole(const Run& run) const { return run({{{0, tokens_}}, {{}}, qkvz, ba}); }

  // Takes the sequence through random steps of all that kernels/gated_delta.h allows, until each of those
  // things has happened, and expects the bits of `whole` in every row.
  void expect_same_bits_in_any_steps(const Run& run, const reference::Floats& whole, int least_steps) {
    const std::size_t kinds = held_tokens > 0 ? 7 : 5;
    for (int steps = 0; steps < least_steps || seen_.size() < kinds; ++steps) {
      ASSERT_LT(steps, least_steps + 500) << "only these happened: " << testing::PrintToString(seen_);
      const auto [step, kept_tokens] = random_step();
      const reference::Floats out = run(step);
      const int columns = shape.out_columns();
      for (std::size_t i = 0; i < step.slices.size(); ++i) {
        const SequenceSlice& slice = step.slices[i];
        ASSERT_TRUE(std::ranges::equal(
            std::span(out).subspan(slice.first_row * columns, kept_tokens[i] * columns),
            std::span(whole).subspan(slice.first_position * columns, kept_tokens[i] * columns)))
            << "in slice " << i << " of step " << steps;
      }
    }
  }

  GatedDeltaShape shape;
  int held_tokens;
  reference::GatedDeltaWeights weights;
  reference::Floats qkvz;
  reference::Floats ba;

 private:
  // A slice can start from it at these positions, and at those between.
  struct Saved {
    int position = 0;
    int last_start = 0;
    bool took_back = false;
  };

  bool one_in(int chances) { return random_int(random_, 1, chances) == 1; }

  // And how many of each slice's tokens are the sequence's. The others are NaN, and are taken back.
  std::pair<DeltaStep, std::vector<int>> random_step() {
    std::multiset<int> read;
    DeltaStep step{.states = std::vector<StateSlice>(random_int(random_, 1, 3))};
    for (StateSlice& states : step.states) {
      if (saved_.empty() || one_in(8)) continue;
      const auto& [slot, saved] = *std::next(saved_.begin(), random_int(random_, 0, saved_.size() - 1));
      states.from = {slot, saved.position};
      if (read.contains(slot)) seen_.insert("slices from one slot");
      read.insert(slot);
    }
    std::vector<int> free_slots;
    for (int slot = 0; slot < kSlots; ++slot) {
      if (!read.contains(slot)) free_slots.push_back(slot);
    }
    std::ranges::shuffle(free_slots, random_);

    std::vector<int> kept_tokens;
    for (StateSlice& states : step.states) {
      const int kept = kept_tokens.emplace_back(add_random_slice(step, states.from));
      const SequenceSlice& slice = step.slices.back();
      std::vector<int> positions(random_int(random_, 0, StateSlice::kMaxSaves));
      for (int& position : positions) position = random_int(random_, states.from.position, slice.context());
      std::ranges::sort(positions);
      for (std::size_t i = 0; i < positions.size(); ++i) {
        const bool in_place = i + 1 == positions.size() && read.count(states.from.slot) == 1 && !one_in(3);
        states.saves[i] = {in_place ? states.from.slot : free_slots.back(), positions[i]};
        free_slots.pop_back();
        if (in_place) seen_.insert("a save in place");
        record(states.saves[i], slice, slice.first_position + kept);
      }
    }
    return {step, kept_tokens};
  }

  int add_random_slice(DeltaStep& step, StatePlace from) {
    const Saved saved = from.slot == StatePlace::kNoSlot ? Saved() : saved_.at(from.slot);
    const int first = random_int(random_, saved.position, saved.last_start);
    if (first > saved.position && saved.took_back) seen_.insert("a replay after a take-back");
    const int kept =
        std::min(one_in(2) ? 1 : random_int(random_, 1, one_in(4) ? tokens_ : 6), tokens_ - first);
    const int rejected = one_in(2) ? random_int(random_, 1, 2) : 0;
    const int row = static_cast<int>(step.qkvz.size()) / shape.qkvz_columns();
    step.slices.push_back({row, kept + rejected, first});
    const auto append = [&](reference::Floats& to, const reference::Floats& rows, int columns) {
      to.insert(to.end(), rows.begin() + first * columns, rows.begin() + (first + kept) * columns);
      to.insert(to.end(), rejected * columns, NAN);
    };
    append(step.qkvz, qkvz, shape.qkvz_columns());
    append(step.ba, ba, 2 * shape.value_heads);
    return kept;
  }

  void record(StatePlace save, const SequenceSlice& slice, int kept_end) {
    saved_.erase(save.slot);
    if (save.position > kept_end || save.position >= tokens_) return;
    saved_[save.slot] = {save.position, std::min({save.position + held_tokens, kept_end, tokens_ - 1}),
                         kept_end < slice.context()};
    seen_.insert(kind_of_save(save.position, slice));
  }

  static const char* kind_of_save(int position, const SequenceSlice& slice) {
    if (position < slice.first_position) return "a save before a slice";
    if (position == slice.first_position) return "a save at the start";
    return position < slice.context() ? "a save in the middle" : "a save at the end";
  }

  int tokens_;
  std::mt19937 random_{1};
  std::map<int, Saved> saved_;  // By slot.
  std::set<std::string> seen_;
};

}  // namespace quire
