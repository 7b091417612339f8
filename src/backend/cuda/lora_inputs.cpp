#include "backend/cuda/lora_inputs.h"

#include <algorithm>

namespace quire::cuda {

LoraInputs::LoraInputs(int slots, int max_rows) : slots_(slots) {
  if (slots == 0) return;
  row_slots_.reserve(max_rows);
  words_.reserve(most_lora_words(max_rows, slots));
  capacity_bytes_ = 2 * (words_.capacity() * sizeof(std::int32_t) + Packet::kAlignment);
}

void LoraInputs::pack(const Batch& batch, int padded_rows, Packet& packet) {
  if (slots_ == 0) return;
  const auto pack_plan = [&] {
    LoraPlan plan = plan_lora(row_slots_, padded_rows > 0 ? std::optional(slots_) : std::nullopt, words_);
    plan.words = packet.on_device(packet.append<std::int32_t>(words_)).data();
    return plan;
  };
  row_slots_.assign(std::max<std::size_t>(batch.tokens.size(), padded_rows), kNoAdapter);
  for (std::size_t i = 0; i < batch.adapters.size(); ++i)
    std::fill_n(row_slots_.begin() + batch.slices[i].first_row, batch.slices[i].tokens, batch.adapters[i]);
  of_output_rows_ = of_all_rows_ = pack_plan();
  if (batch.output_rows.size() == batch.tokens.size()) return;

  // They ascend, so none is overwritten before it has moved.
  std::ranges::transform(batch.output_rows, row_slots_.begin(), [&](int row) { return row_slots_[row]; });
  row_slots_.resize(batch.output_rows.size());
  of_output_rows_ = pack_plan();
}

}  // namespace quire::cuda
