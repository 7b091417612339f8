#pragma once

#include <cstdint>
#include <vector>

#include "kernels/attention.h"
#include "kernels/sampling.h"

namespace quire {

// One step's work as flat arrays. Prompt chunks and decodes are alike: a slice of one or more rows.
struct Batch {
  std::vector<std::int32_t> tokens;    // One for each row.
  std::vector<SequenceSlice> slices;   // In row order.
  std::vector<std::int32_t> page_ids;  // The slices' page tables, end to end.

  std::vector<std::int32_t> output_rows;  // The rows that need logits, ascending. May be empty.
  std::vector<SampleRow> samples;         // One for each output row.
  std::vector<LogitAdjustment> adjustments;

  int mask_count = 0;           // The samples number theirs in order.
  std::vector<MaskWord> masks;  // Not needed until the step samples.

  // Keeps the capacity, so that a steady stream of steps allocates nothing.
  void clear() {
    for (auto* ints : {&tokens, &page_ids, &output_rows}) ints->clear();
    slices.clear();
    samples.clear();
    adjustments.clear();
    mask_count = 0;
  }
};

}  // namespace quire
