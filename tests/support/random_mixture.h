// Mixtures of experts for the tests of every device.
#pragma once

#include <cmath>

#include "kernels/reference/experts.h"
#include "tests/support/random_floats.h"

namespace quire {

struct MixtureShape {
  int hidden = 0;
  int width = 0;
  Routing routing;
  bool has_extras = false;  // Biases, scales and an activation that clamps.
};

// Results have a deviation of about 1. `type` holds the matrices exactly.
inline reference::Mixture random_mixture(const MixtureShape& shape, ElementType type, std::mt19937& random) {
  const auto [hidden, width, routing, has_extras] = shape;
  reference::Mixture mixture{hidden, routing};
  for (int expert = 0; expert < routing.all_experts(); ++expert) {
    mixture.experts.push_back({random_floats(2 * width * hidden, random, 1 / std::sqrt(hidden), type),
                               random_floats(hidden * width, random, 1 / std::sqrt(width), type),
                               random_floats(has_extras ? 2 * width : 0, random),
                               random_floats(has_extras ? hidden : 0, random)});
  }
  if (has_extras) {
    mixture.activation = {.slope = 1.702f, .limit = 1.5f, .up_offset = 1};
    mixture.scales = random_floats(routing.experts, random);
  }
  return mixture;
}

// Halves, so that many tie, with zeros of both signs.
inline std::vector<float> random_scores(int rows, const Routing& routing, std::mt19937& random) {
  std::vector<float> scores = random_floats(rows * routing.score_columns(), random);
  for (float& score : scores) score = std::round(2 * score) / 2;
  return scores;
}

// For four experts. The first rows make no weights that are numbers.
inline constexpr int kBrokenScoreRows = 3;
inline constexpr int kSoundScoreRows = 2;
inline std::vector<float> extreme_scores() {
  constexpr float kLow = -INFINITY;
  return {0,        1,    NAN,  2,     //
          INFINITY, 0,    0,    0,     //
          kLow,     kLow, kLow, kLow,  //
          kLow,     kLow, 3e38, kLow,  //
          -0.0f,    0,    0,    0};
}

// One of an expert's vectors or matrices, for all experts end to end.
inline std::vector<float> of_all_experts(const reference::Mixture& mixture,
                                         std::vector<float> reference::Expert::* part) {
  std::vector<float> values;
  for (const reference::Expert& expert : mixture.experts) {
    values.insert(values.end(), (expert.*part).begin(), (expert.*part).end());
  }
  return values;
}

}  // namespace quire
