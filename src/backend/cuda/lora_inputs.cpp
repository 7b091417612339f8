#include "backend/cuda/lora_inputs.h"

#include "backend/host_data.h"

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
  assign_row_slots(batch, padded_rows, row_slots_);
  of_output_rows_ = of_all_rows_ = pack_plan();
  if (batch.output_rows.size() == batch.tokens.size()) return;

  keep_output_rows(batch, row_slots_);
  of_output_rows_ = pack_plan();
}

}  // namespace quire::cuda
