// The slow, obvious mixture of experts of kernels/experts.h.
#pragma once

#include <functional>

#include "kernels/experts.h"
#include "kernels/reference/reference.h"

namespace quire::reference {

struct Expert {
  Floats gate_up;  // [2 * width][hidden]: the gate's outputs, and then up's.
  Floats down;     // [hidden][width].
  Floats gate_up_bias;
  Floats down_bias;
};

struct Mixture {
  int hidden = 0;
  Routing routing;
  Activation activation{};
  std::vector<Expert> experts;
  Floats scales;  // Empty, or one for each routed expert.
};

struct ChosenExpert {
  int expert = 0;
  double weight = 0;
};

// Of one row, from the highest score down, and then the shared ones. NaN counts as infinity.
std::vector<ChosenExpert> choose_experts(const Mixture& mixture, std::span<const float> scores);

// in [rows][hidden] and scores [rows][score_columns]. `round`, if given, stands for what a device does to a
// row before a GEMM.
Floats mix_experts(const Mixture& mixture, std::span<const float> in, std::span<const float> scores,
                   const std::function<Floats(const Floats&)>& round = {});

}  // namespace quire::reference
