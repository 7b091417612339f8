#pragma once

namespace quire::cpu {

// One row: residual += update, unless that is null; normed = residual / its root mean square * gain.
// All four are padded like Rows, and `normed` may be `residual`. Twin: reference::rms_norm.
void add_rms_norm(float* residual, const float* update, const float* gain, int columns, float epsilon,
                  float* normed);

// One row: residual = LayerNorm(residual + update) * gain + bias. `update` may be
// null. Twin: reference::layer_norm.
void add_layer_norm(float* residual, const float* update, const float* gain, const float* bias, int columns,
                    float epsilon);

// RMSNorm in place for each of the first `heads` heads of one row, with a gain for each of their columns.
// Twin: reference::normalize_heads.
void normalize_heads(int heads, int head_dim, const float* gain, float epsilon, float* row);

}  // namespace quire::cpu
