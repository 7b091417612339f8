// One step's work as flat arrays. Both keep their capacity when cleared, so steady steps allocate nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/attention.h"
#include "kernels/gated_delta.h"
#include "kernels/sampling.h"

namespace quire {

// The token of `row` is what output row `output` of the step before sampled, which the host need not know
// yet.
struct Feed {
  std::int32_t row = 0;
  std::int32_t output = 0;
};

// What the layers need. Prompt chunks and decodes are alike: a slice of one or more rows.
struct Batch {
  std::vector<std::int32_t> tokens;  // One for each row. That of a fed row is ignored.
  std::vector<Feed> feeds;
  std::vector<SequenceSlice> slices;  // In row order.
  // For each cache group, the slices' page tables end to end. A sequence's tables are equally long, so
  // SequenceSlice::first_page serves all groups.
  std::vector<std::vector<std::int32_t>> page_ids;
  std::vector<StateSlice> states;         // One for each slice, if the model has recurrent state.
  std::vector<std::int32_t> adapters;     // For each slice, a slot or kNoAdapter. Empty means none for all.
  std::vector<std::int32_t> output_rows;  // The rows that need logits, ascending. May be empty.

  // For an encoder, one of each for each row.
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> token_types;

  void clear() {
    tokens.clear();
    feeds.clear();
    slices.clear();
    for (auto& ids : page_ids) ids.clear();
    states.clear();
    adapters.clear();
    output_rows.clear();
    positions.clear();
    token_types.clear();
  }
};

// What becomes of the logits. The rows take their adjustments and number their masks in order.
struct Sampling {
  std::vector<SampleRow> rows;  // One for each output row.
  std::vector<LogitAdjustment> adjustments;
  int mask_count = 0;
  std::vector<MaskWord> masks;  // It may hold more than mask_count of them.

  void clear() {
    rows.clear();
    adjustments.clear();
    mask_count = 0;
  }
};

}  // namespace quire
