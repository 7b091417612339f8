// The slow, obvious versions of what only encoders need. See kernels/encoder.h.
#pragma once

#include "kernels/encoder.h"
#include "kernels/reference/reference.h"

namespace quire::reference {

Floats apply(Nonlinearity function, std::span<const float> values);

// Each row of gain.size() values, less its mean, over its standard deviation, times gain, plus bias.
Floats layer_norm(std::span<const float> in, std::span<const float> gain, std::span<const float> bias,
                  float epsilon);

// Both take the rows of one sequence.
Floats attend_whole(const EncoderHeads& shape, std::span<const float> qkv);
Floats pool(RowPooling pooling, std::span<const float> rows, int columns);

}  // namespace quire::reference
