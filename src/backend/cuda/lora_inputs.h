// Which rows of a step have which adapter, as the plans that its Lora ops read.
#pragma once

#include <vector>

#include "backend/batch.h"
#include "backend/cuda/packet.h"
#include "kernels/cuda/lora_plan.h"

namespace quire::cuda {

class LoraInputs {
 public:
  // With no slots it packs nothing.
  LoraInputs(int slots, int max_rows);

  std::size_t capacity_bytes() const { return capacity_bytes_; }

  // As StepInputs::pack. A padding row has no adapter.
  void pack(const Batch& batch, int padded_rows, Packet& packet);

  const LoraPlan& plan(bool of_output_rows) const { return of_output_rows ? of_output_rows_ : of_all_rows_; }

 private:
  int slots_;
  std::size_t capacity_bytes_ = 0;
  std::vector<std::int32_t> row_slots_;  // These two only keep their capacity.
  std::vector<std::int32_t> words_;
  LoraPlan of_all_rows_;
  LoraPlan of_output_rows_;
};

}  // namespace quire::cuda
