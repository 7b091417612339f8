// Kernels for one row in which no element depends on another. They work in place, on rows that are padded
// like Rows.
#pragma once

#include "kernels/activation.h"

namespace quire::cpu {

// sum = (sum + update) * factor. `update` may be null.
void add_and_scale(float* sum, const float* update, float factor, int columns);

// sum += weight * values.
void add_weighted(float* sum, const float* values, float weight, int columns);

// gate = function(gate) * values. `values` may start anywhere in its row.
void apply_gate(GateFunction function, float* gate, const float* values, int columns);

// logit = cap * tanh(logit / cap).
void soft_cap(float* logits, int columns, float cap);

}  // namespace quire::cpu
