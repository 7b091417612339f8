// What a gated MLP makes of a gate and an up value. One formula covers every family, so that no GEMM is
// compiled once for each:
//
//   g = min(gate, limit),  u = clamp(up, -limit, limit)
//   g * sigmoid(g * (slope + cubic * g * g)) * (u + up_offset)
//
// Reference: reference::activate.
#pragma once

#include <limits>

namespace quire {

// The default is SwiGLU.
struct Activation {
  float slope = 1;
  float cubic = 0;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;

  bool operator==(const Activation&) const = default;
};

// With tanh's approximation of GELU, as (1 + tanh(y)) / 2 = sigmoid(2y). The slope is 2 sqrt(2 / pi).
inline constexpr Activation kGeGlu{.slope = 1.5957691216f, .cubic = 1.5957691216f * 0.044715f};

// Of one value, after a GEMM that has no gate. This GELU is the exact one, with erf.
// Reference: reference::apply.
enum class Nonlinearity { kNone, kGelu, kTanhGelu, kRelu, kTanh };

// For a gate that stands outside a GEMM.
enum class GateFunction { kSigmoid, kGelu, kSilu };

}  // namespace quire
