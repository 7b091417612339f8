// What every backend computes on the host before it fills its own memory.
#pragma once

#include <span>
#include <vector>

#include "backend/batch.h"
#include "backend/program.h"
#include "checkpoint/tensor.h"

namespace quire {

// The part of a whole weight that `weight` declares. A matrix's comes as views to stack, which are quantized
// if it has a scheme.
std::vector<Tensor> own_matrix(const WeightDecl& weight, std::span<const Tensor> whole);
std::vector<float> own_vector(const WeightDecl& weight, std::span<const Tensor> whole);

// The cosines and sines of RoPE for positions below `context`, laid out as in kernels/attention.h.
std::vector<float> rope_table(const PositionEncoding& encoding, int context);
void extend_rope_table(const PositionEncoding& encoding, int context, std::vector<float>& table);

// Each row's adapter, as a slot or kNoAdapter. Rows past the batch's are padding, and have none.
void assign_row_slots(const Batch& batch, int padded_rows, std::vector<std::int32_t>& row_slots);
// Narrows those to the batch's output rows.
void keep_output_rows(const Batch& batch, std::vector<std::int32_t>& row_slots);

}  // namespace quire
