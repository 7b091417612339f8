#include "kernels/cuda/lora.h"

#include <algorithm>
#include <numeric>

#include "kernels/cuda/elementwise.h"
#include "kernels/reference/lora.h"
#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {
namespace {

using Slots = std::vector<std::int32_t>;
constexpr ElementType kFloat32 = ElementType::kFloat32;

enum class Output { kRounded, kFloats, kGated };

// A row's values follow from its number, and an adapter's from its number, wherever either is put.
struct LoraProblem {
  ElementType type = ElementType::kBFloat16;
  Output output = Output::kFloats;
  reference::LoraShape shape{40, {24, 24}, 32};
  // By adapter and part. One without ranks holds NaN.
  std::vector<std::vector<int>> ranks{{16, 5}, {}, {0, 20}, {32, 0}};
  int first_slot = 0;  // Of adapter 0. The slots before it hold NaN.
  int first_row = 0;
  bool is_padded = false;

  int columns() const { return std::reduce(shape.part_columns.begin(), shape.part_columns.end()); }
  ElementType out_type() const { return output == Output::kRounded ? type : kFloat32; }

  Floats random_rows(std::size_t rows, int width, unsigned seed, ElementType held_by) const {
    Floats values;
    for (unsigned row = 0; row < rows; ++row)
      std::ranges::copy(random_floats(width, 2 * (first_row + row) + seed, held_by),
                        std::back_inserter(values));
    return values;
  }
  Floats in(std::size_t rows) const { return random_rows(rows, shape.inputs, 1, type); }
  Floats out(std::size_t rows) const { return random_rows(rows, columns(), 2, out_type()); }

  // What lies beyond a part's tiles is NaN too, as it must not be read.
  reference::LoraSlot adapter(int index) const {
    const auto& [inputs, parts, room] = shape;
    reference::LoraSlot slot{Floats(parts.size() * room * inputs, NAN), Floats(columns() * room, NAN)};
    slot.ranks = index < 0 ? std::vector<int>() : ranks[index];
    for (int part = 0, first = 0; part < std::ssize(slot.ranks); first += parts[part++]) {
      for (int i = 0; i < round_up(slot.ranks[part], kLoraRankUnit); ++i) {
        const unsigned seed = 1000 * (10 * index + part + 1) + i;
        const bool is_used = i < slot.ranks[part];
        const Floats a = is_used ? random_floats(inputs, seed, type, 1 / std::sqrt(inputs)) : Floats(inputs);
        const Floats b = is_used ? random_floats(parts[part], seed + 500, type, 0.2f) : Floats(parts[part]);
        std::ranges::copy(a, &slot.a[(part * room + i) * inputs]);
        for (int column = 0; column < parts[part]; ++column) slot.b[(first + column) * room + i] = b[column];
      }
    }
    return slot;
  }

  Floats expected(const Slots& adapters) const {
    std::vector<reference::LoraSlot> slots(ranks.size());
    for (int index = 0; index < std::ssize(ranks); ++index) slots[index] = adapter(index);
    Floats sums = reference::add_lora(shape, slots, adapters, in(adapters.size()), out(adapters.size()));
    if (output != Output::kGated) return sums;
    Floats gated;
    const std::size_t half = columns() / 2;
    for (std::size_t first = 0; first < sums.size(); first += 2 * half) {
      const auto row = std::span(sums).subspan(first, 2 * half);
      std::ranges::copy(reference::activate(row.first(half), row.last(half), kGeGlu),
                        std::back_inserter(gated));
    }
    return gated;
  }

  Floats run(Slots adapters) const {
    const std::size_t rows = adapters.size();
    const int slots = first_slot + static_cast<int>(ranks.size());
    Floats all_a;
    Floats all_b;
    Floats all_ranks;
    for (int slot = 0; slot < slots; ++slot) {
      const reference::LoraSlot one = adapter(slot - first_slot);
      std::ranges::copy(one.a, std::back_inserter(all_a));
      std::ranges::copy(one.b, std::back_inserter(all_b));
      all_b.resize((slot + 1) * padded(columns()) * shape.max_rank, NAN);
      std::ranges::copy(one.ranks, std::back_inserter(all_ranks));
      all_ranks.resize((slot + 1) * shape.part_columns.size(), NAN);
    }
    for (std::int32_t& slot : adapters) slot += slot == kNoAdapter ? 0 : first_slot;
    std::vector<std::int32_t> words;
    LoraPlan plan = plan_lora(adapters, is_padded ? std::optional(slots) : std::nullopt, words);
    const DeviceArray sent(words);
    plan.words = sent.data();

    constexpr float kPadding = 7;
    const DeviceRows a(type, all_a, shape.inputs);
    const DeviceRows b(type, all_b, shape.max_rank);
    const DeviceArray slot_ranks(all_ranks);
    const DeviceRows inputs(type, in(rows), shape.inputs);
    const DeviceRows outputs(out_type(), out(rows), columns(), kPadding);
    const DeviceRows gated(type, Floats(rows * (columns() / 2), NAN), columns() / 2, kPadding);
    LoraOperands operands{.type = type,
                          .out_type = out_type(),
                          .inputs = shape.inputs,
                          .max_rank = shape.max_rank,
                          .a = a.data(),
                          .b = b.data(),
                          .ranks = slot_ranks.data(),
                          .in = inputs.data(),
                          .out = outputs.data(),
                          .gated = output == Output::kGated ? gated.data() : nullptr,
                          .activation = kGeGlu};
    for (const int part_columns : shape.part_columns) operands.add_part(part_columns);
    const DeviceArray<std::byte> scratch(scratch_bytes(operands, static_cast<int>(rows)));
    operands.scratch = reinterpret_cast<float*>(scratch.data());
    check(add_lora(operands, plan, {nullptr, /*overlapping=*/true}), "apply the adapters");
    const DeviceRows& result = output == Output::kGated ? gated : outputs;
    EXPECT_EQ(result.padding(), Floats(result.padding().size(), kPadding));
    return result.values();
  }
};

Slots mixed_slots(int rows) {
  Slots slots(rows);
  for (int row = 0; row < rows; ++row) slots[row] = std::array{0, kNoAdapter, 2, 0, 3}[row % 5];
  return slots;
}

using Lora = GpuTest;

// The last two have parts that start between packs, more splits than are loaded at once, and a second block.
TEST_F(Lora, MatchesTheReference) {
  for (const ElementType type : kHalfTypes) {
    const auto expect_reference = [&](LoraProblem problem, int rows) {
      problem.type = type;
      const Slots slots = mixed_slots(rows);
      const float rounding = rounding_of(type);
      EXPECT_TRUE(are_close(problem.run(slots), problem.expected(slots), 2 * rounding, 6 * rounding))
          << name_of(type) << ", " << problem.columns() << " columns, output "
          << static_cast<int>(problem.output);
    };
    for (const Output output : {Output::kRounded, Output::kFloats, Output::kGated})
      expect_reference({.output = output}, 23);
    for (const Output output : {Output::kRounded, Output::kFloats}) {
      expect_reference({.output = output,
                        .shape = {8203, {3, 270, 0, 10}, 16},
                        .ranks = {{4, 16, 1, 2}, {}, {0, 1, 0, 3}, {1, 0, 0, 0}}},
                       4);
    }
    expect_reference({.output = Output::kGated, .shape = {4100, {261, 261}, 32}}, 5);
  }
}

TEST_F(Lora, LeavesOtherRowsAndPartsTheirBits) {
  const LoraProblem problem;
  const Floats before = problem.out(2);
  const Floats after = problem.run({kNoAdapter, 2});
  const int kept = problem.columns() + problem.shape.part_columns[0];
  EXPECT_TRUE(std::ranges::equal(std::span(after).first(kept), std::span(before).first(kept)));
  EXPECT_NE(after[kept], before[kept]);
  EXPECT_EQ(problem.run({kNoAdapter, kNoAdapter}), before);
}

TEST_F(Lora, GatesRowsWithoutAnAdapterAsAGemmDoes) {
  const LoraProblem problem{.output = Output::kGated};
  const int width = problem.columns() / 2;
  const DeviceRows both(kFloat32, problem.out(9), problem.columns());
  const DeviceRows gated(problem.type, 9, width);
  check(activate_rows(kGeGlu, kFloat32, both.data(), 9, width, problem.type, gated.data(), nullptr),
        "activate");
  EXPECT_EQ(problem.run(Slots(9, kNoAdapter)), gated.values());
}

// The largest step has groups of two passes.
TEST_F(Lora, GivesARowTheSameBitsInAnyBatchSlotAndRoom) {
  for (const Output output : {Output::kFloats, Output::kGated}) {
    for (const auto& [rows, inputs] : {std::pair(21, 1100), {1029, 40}}) {
      LoraProblem crowd{.output = output, .is_padded = rows < 100};
      crowd.shape.inputs = inputs;
      const Slots slots = mixed_slots(rows);
      const Floats together = crowd.run(slots);
      LoraProblem alone = crowd;
      alone.is_padded = false;
      alone.first_slot = 1;
      alone.shape.max_rank = 48;
      for (alone.first_row = rows - 15; alone.first_row < rows; alone.first_row += 2) {
        const Floats row = alone.run({slots[alone.first_row]});
        EXPECT_TRUE(
            std::ranges::equal(row, std::span(together).subspan(alone.first_row * row.size(), row.size())))
            << "row " << alone.first_row << " of " << rows;
      }
    }
  }
}

TEST(LoraPlans, HaveEachRowOnceAndSizesThatAGraphCanKeep) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const auto slots = static_cast<int>(1 + random() % (trial % 2 ? 9 : kMaxLoraSlots));
    Slots row_slots(1 + random() % (trial % 3 ? 40 : 5000));
    const auto rows = static_cast<int>(row_slots.size());
    std::vector<std::int32_t> words;
    const LoraPlan other = plan_lora(row_slots, slots, words);
    for (std::int32_t& slot : row_slots) slot = static_cast<int>(random() % (slots + 1)) - 1;
    for (const std::optional<int> padded_slots : {std::optional(slots), std::optional<int>()}) {
      const LoraPlan plan = plan_lora(row_slots, padded_slots, words);
      ASSERT_LE(std::ssize(words), most_lora_words(rows, slots));
      if (padded_slots) {
        ASSERT_EQ(std::pair(plan.groups, plan.adapted_groups), std::pair(other.groups, other.adapted_groups));
      }
      Slots found(rows, -2);
      for (int group = 0; group < plan.groups; ++group) {
        ASSERT_TRUE(group < plan.adapted_groups || *plan.slot_of(group) == kNoAdapter);
        for (const int row : std::span(plan.rows_of(group), plan.group_rows)) {
          if (row == LoraPlan::kNoRow) break;
          ASSERT_EQ(std::exchange(found[row], *plan.slot_of(group)), -2);
        }
      }
      ASSERT_EQ(found, row_slots);
    }
  }
}

}  // namespace
}  // namespace quire::cuda
