#pragma once

#include "kernels/attention.h"

namespace quire::cpu {

// One row: residual += update, unless that is null; normed = residual / its root mean square * gain.
// All four are padded like Rows. Twin: reference::rms_norm.
void add_rms_norm(float* residual, const float* update, const float* gain, int columns, float epsilon,
                  float* normed);

// The same in place for each query and key head of one row of qkv, with a gain for each of their columns.
// Twin: reference::normalize_heads.
void normalize_heads(const AttentionShape& shape, const float* gain, float epsilon, float* qkv);

}  // namespace quire::cpu
