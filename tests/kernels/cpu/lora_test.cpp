#include "kernels/cpu/lora.h"

#include <numeric>

#include "kernels/reference/lora.h"
#include "tests/kernels/cpu/fixture.h"

namespace quire::cpu {
namespace {

using reference::Floats;
using reference::LoraShape;
using reference::LoraSlot;
using RowSlots = std::vector<std::int32_t>;

int columns_of(const LoraShape& shape) {
  return std::reduce(shape.part_columns.begin(), shape.part_columns.end());
}

// The values do not depend on shape.max_rank. `ranks` has at least one for each part.
LoraSlot random_slot(const LoraShape& shape, std::vector<int> ranks, ElementType type, int seed) {
  std::mt19937 random(seed);
  const int room = shape.max_rank;
  ranks.resize(shape.part_columns.size());
  LoraSlot slot{Floats(ranks.size() * room * shape.inputs), Floats(columns_of(shape) * room), ranks};
  for (int part = 0, column = 0; const int rank : ranks) {
    std::ranges::copy(random_floats(rank * shape.inputs, random, 1 / std::sqrt(shape.inputs), type),
                      &slot.a[part * room * shape.inputs]);
    for (const int end = column + shape.part_columns[part++]; column < end; ++column) {
      std::ranges::copy(random_floats(rank, random, 0.3f, type), &slot.b[column * room]);
    }
  }
  return slot;
}

class PackedSlots {
 public:
  PackedSlots(const LoraShape& shape, const std::vector<LoraSlot>& slots, ElementType type)
      : shape_(shape),
        a_{.type = type,
           .outputs = static_cast<int>(shape.part_columns.size()) * shape.max_rank,
           .inputs = shape.inputs,
           .strip_multiple = 1},
        b_{.type = type, .outputs = columns_of(shape), .inputs = shape.max_rank} {
    pack(slots, &LoraSlot::a, a_, a_memory_);
    pack(slots, &LoraSlot::b, b_, b_memory_);
    for (const LoraSlot& slot : slots) ranks_.insert(ranks_.end(), slot.ranks.begin(), slot.ranks.end());
  }

  // `out`, or with an activation the gated value. The scratch memory starts as NaN.
  Floats add(const RowSlots& row_slots, std::span<const float> in, std::span<const float> out,
             const std::optional<Activation>& activation = {}, int threads = 1) const {
    OwnedRows in_rows(in, shape_.inputs);
    OwnedRows out_rows(out, b_.outputs);
    OwnedRows gated(out_rows.rows().count, shape_.part_columns[0]);
    Floats low(row_slots.size() * a_.outputs, NAN);
    Lora lora{in_rows.rows(), out_rows.rows(), shape_.part_columns, a_, b_, ranks_.data(), low.data()};
    if (activation) lora.gating = {*activation, gated.rows()};
    LoraPlan plan;
    plan.prepare(row_slots);
    ThreadPool pool(threads);
    add_lora(lora, plan, pool);
    return (activation ? gated : out_rows).values();
  }

 private:
  static void pack(const std::vector<LoraSlot>& slots, Floats LoraSlot::* which, PackedMatrix& matrix,
                   std::vector<std::byte>& memory) {
    memory.resize(slots.size() * matrix.bytes());
    matrix.data = memory.data();
    for (int index = 0; const LoraSlot& slot : slots) {
      const Floats& values = slot.*which;
      std::vector<std::byte> stored(values.size() * bytes_of(matrix.type));
      for (std::size_t i = 0; i < values.size(); ++i) store_element(matrix.type, stored.data(), i, values[i]);
      const MatrixPart parts[] = {{stored.data(), matrix.outputs}};
      for (int strip = 0; strip < matrix.strips(); ++strip) pack_strip(matrix.expert(index), parts, strip);
      ++index;
    }
  }

  LoraShape shape_;
  PackedMatrix a_;
  PackedMatrix b_;
  std::vector<std::byte> a_memory_;
  std::vector<std::byte> b_memory_;
  Floats ranks_;
};

class CpuLora : public OnEachInstructionSet {
 protected:
  // Slot 0 has more rows than a block, and no row has slot 3.
  RowSlots mixed_rows() {
    RowSlots slots(26, 0);
    slots.insert(slots.end(), {1, 1, 1, 1, 1, 2, kNoAdapter, kNoAdapter});
    std::ranges::shuffle(slots, random);
    return slots;
  }

  static std::vector<LoraSlot> four_slots(const LoraShape& shape, ElementType type) {
    std::vector slots{random_slot(shape, {16, 3, 1, 8}, type, 1), random_slot(shape, {0, 17, 0, 32}, type, 2),
                      random_slot(shape, {32, 0, 5, 0}, type, 3), random_slot(shape, {9, 9, 9, 9}, type, 4)};
    std::ranges::fill(slots[3].a, NAN);
    std::ranges::fill(slots[3].b, NAN);
    return slots;
  }
};
INSTANTIATE_ON_EACH_INSTRUCTION_SET(CpuLora);

TEST_P(CpuLora, MatchesTheReferenceWhereverPartsBegin) {
  for (const LoraShape& shape : {LoraShape{1, {1}, 32}, {33, {3, 3}, 32}, {70, {40, 9, 410, 16}, 48}}) {
    for (const ElementType type : kAllTypes) {
      const std::vector<LoraSlot> slots = four_slots(shape, type);
      const RowSlots rows = mixed_rows();
      const Floats in = random_floats(rows.size() * shape.inputs, random);
      const Floats out = random_floats(rows.size() * columns_of(shape), random);
      expect_near(PackedSlots(shape, slots, type).add(rows, in, out),
                  reference::add_lora(shape, slots, rows, in, out), 2e-5f);
    }
  }
}

TEST_P(CpuLora, ActivatesEveryRowWithOrWithoutAnAdapter) {
  for (const auto& [width, activation] : {std::pair(5, Activation()), {403, kGeGlu}}) {
    const LoraShape shape{20, {width, width}, 32};
    const std::vector<LoraSlot> slots = four_slots(shape, ElementType::kBFloat16);
    for (const RowSlots& rows : {mixed_rows(), RowSlots(2, kNoAdapter)}) {
      const Floats in = random_floats(rows.size() * shape.inputs, random);
      const Floats out = random_floats(rows.size() * 2 * width, random);
      const Floats sums = reference::add_lora(shape, slots, rows, in, out);
      Floats wanted;
      for (std::span row(sums); !row.empty(); row = row.subspan(2 * width)) {
        std::ranges::copy(reference::activate(row.first(width), row.subspan(width, width), activation),
                          std::back_inserter(wanted));
      }
      expect_near(PackedSlots(shape, slots, ElementType::kBFloat16).add(rows, in, out, activation, 2), wanted,
                  1e-4f);
    }
  }
}

TEST_P(CpuLora, LeavesRowsAndPartsWithoutAnAdapterAsTheyAreWhateverTheirInputs) {
  const LoraShape shape{8, {5, 20}, 32};
  const PackedSlots packed(shape, four_slots(shape, ElementType::kFloat32), ElementType::kFloat32);
  const Floats sums = packed.add({kNoAdapter, 1}, Floats(2 * 8, NAN), Floats(2 * 25, -0.0f));
  for (int i = 0; i < 2 * 25; ++i) {
    EXPECT_TRUE(i < 25 + 5 ? sums[i] == 0 && std::signbit(sums[i]) : std::isnan(sums[i])) << i;
  }
}

TEST_P(CpuLora, GivesARowTheSameBitsAloneInAnotherSlotOfAnotherRank) {
  const LoraShape shape{50, {390, 390}, 48};
  const LoraShape smaller{shape.inputs, shape.part_columns, 32};
  const RowSlots rows = mixed_rows();
  const Floats in = random_floats(rows.size() * 50, random);
  const Floats out = random_floats(rows.size() * 780, random);
  for (const ElementType type : kAllTypes) {
    std::vector<LoraSlot> reversed = four_slots(smaller, type);
    std::ranges::reverse(reversed);
    const PackedSlots crowded(shape, four_slots(shape, type), type);
    const PackedSlots other(smaller, reversed, type);
    for (const std::optional<Activation>& activation : {std::optional<Activation>(), {Activation()}}) {
      Floats alone;
      for (int row = 0; const int slot : rows) {
        const Floats one =
            other.add({slot == kNoAdapter ? slot : 3 - slot}, std::span(in).subspan(row * 50, 50),
                      std::span(out).subspan(row * 780, 780), activation);
        alone.insert(alone.end(), one.begin(), one.end());
        ++row;
      }
      EXPECT_EQ(crowded.add(rows, in, out, activation, 3), alone);
    }
  }
}

}  // namespace
}  // namespace quire::cpu
