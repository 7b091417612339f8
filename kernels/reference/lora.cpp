#include "kernels/reference/lora.h"

#include <numeric>

namespace quire::reference {

Floats add_lora(const LoraShape& shape, std::span<const LoraSlot> slots,
                std::span<const std::int32_t> row_slots, std::span<const float> in,
                std::span<const float> out) {
  const std::size_t inputs = shape.inputs;
  const std::size_t columns = std::reduce(shape.part_columns.begin(), shape.part_columns.end());
  Floats sums(out.begin(), out.end());
  for (std::size_t row = 0; row < row_slots.size(); ++row) {
    if (row_slots[row] == kNoAdapter) continue;
    const LoraSlot& slot = slots[row_slots[row]];
    for (std::size_t part = 0, first = 0; part < slot.ranks.size(); first += shape.part_columns[part++]) {
      if (slot.ranks[part] == 0) continue;
      const auto a = std::span(slot.a).subspan(part * shape.max_rank * inputs, slot.ranks[part] * inputs);
      const Floats low = linear(in.subspan(row * inputs, inputs), a, shape.inputs);
      for (std::size_t column = first; column < first + shape.part_columns[part]; ++column) {
        double sum = out[row * columns + column];
        for (std::size_t i = 0; i < low.size(); ++i)
          sum += double{slot.b[column * shape.max_rank + i]} * low[i];
        sums[row * columns + column] = static_cast<float>(sum);
      }
    }
  }
  return sums;
}

}  // namespace quire::reference
