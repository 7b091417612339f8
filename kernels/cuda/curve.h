// One formula covers every Nonlinearity, so that no GEMM's epilogue is compiled once for each:
//
//   (gain * x + offset) * sigmoid(x * p(x * x)) - offset / 2
//
// It is within 5e-6 of reference::apply for x up to 10 in size, and 0 stays 0, as a row's padding must.
#pragma once

#include <optional>

#include "kernels/activation.h"

namespace quire::cuda {

struct Curve {
  static constexpr int kTerms = 5;

  float gain = 1;
  float offset = 0;
  float p[kTerms] = {};  // From the constant term up.
};

constexpr std::optional<Curve> curve_of(Nonlinearity function) {
  switch (function) {
    case Nonlinearity::kGelu:  // A minimax fit. It stays positive beyond its range.
      return Curve{.p = {1.59565496f, 7.29402463e-2f, -2.51159143e-4f, -6.08963322e-5f, 2.22312494e-6f}};
    case Nonlinearity::kTanhGelu:
      return Curve{.p = {kGeGlu.slope, kGeGlu.cubic}};
    case Nonlinearity::kRelu:
      return Curve{.p = {1e30f}};
    case Nonlinearity::kTanh:
      return Curve{.gain = 0, .offset = 2, .p = {2}};
    default:
      return std::nullopt;
  }
}

}  // namespace quire::cuda
