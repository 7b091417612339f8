// The mixture of experts of kernels/experts.h. Rows are grouped by expert, and each chosen expert is an
// ordinary Product over its rows.
//
// Bound by  the chosen experts' bytes until each has several rows. Reference: reference::mix_experts.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/cpu/product.h"
#include "kernels/experts.h"

namespace quire::cpu {

struct Experts {
  Rows in;
  Rows scores;
  Rows out;
  Routing routing;
  Activation activation;

  // Those of the first expert. The others follow without gaps. The last three may be null.
  PackedMatrix gate_up;
  PackedMatrix down;
  const float* gate_up_bias = nullptr;
  const float* down_bias = nullptr;
  const float* scales = nullptr;

  Dots dots;
  std::byte* scratch = nullptr;  // scratch_bytes() of it, aligned to a cache line.
};

// It is enough for fewer rows too.
std::size_t scratch_bytes(const Experts& experts);

// Its lists keep their room from call to call, so a steady step allocates nothing.
class ExpertMixer {
 public:
  // `next` is as for multiply(). Returns the number of experts that it read.
  int mix(const Experts& experts, std::span<Product> next, ThreadPool& pool);

 private:
  struct Choice {
    int expert = 0;
    float weight = 0;
    int row = 0;  // Among the expert's.
  };

  struct Group {
    int rows = 0;
    int product = 0;  // In both lists, if it has rows.
  };

  static void choose(const Experts& experts, const float* scores, std::span<Choice> choices);
  void group_by_expert(const Experts& experts);

  std::vector<Choice> choices_;  // [row][chosen]
  std::vector<Group> groups_;    // By expert.
  std::vector<Product> gate_ups_;
  std::vector<Product> downs_;
};

}  // namespace quire::cpu
