#pragma once

#include "kernels/gated_delta.h"
#include "kernels/reference/reference.h"

namespace quire::reference {

struct GatedDeltaWeights {
  Floats conv;
  Floats a_log;
  Floats dt_bias;
  Floats norm;
  float epsilon = 0;
};

// One whole sequence, from position 0, with no slots. Layouts are those of kernels/gated_delta.h.
Floats gated_delta(const GatedDeltaShape& shape, const GatedDeltaWeights& weights,
                   std::span<const float> qkvz, std::span<const float> ba);

}  // namespace quire::reference
