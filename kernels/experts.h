// What every implementation of a mixture of experts is given.
//
// A row has a float32 score for each routed expert, and chooses the top_k highest, the lower index winning a
// tie. A chosen expert's weight is its share of the softmax over all routed experts, or over the chosen ones
// if `renormalize` says so, times its scale if there are scales. Shared experts follow the routed ones in the
// weights. Every row takes them all, with the sigmoid of one further score as their weight. There may
// be shared experts alone.
//
//   out = the sum of weight * (down(activation(gate(in) + bias, up(in) + bias)) + bias)
//
// Promises  A row's experts are added in an order that its own scores fix, and each GEMM sums as a dense one
//           does. So a row's bits do not depend on the other rows, or on how rows are grouped by expert. Only
//           chosen experts are read. Scores that are not finite still choose valid experts.
#pragma once

namespace quire {

inline constexpr int kMaxExperts = 1024;      // Routed ones.
inline constexpr int kMaxChosenExperts = 32;  // For a row, shared ones included.

struct Routing {
  int experts = 0;
  int top_k = 0;
  bool renormalize = true;
  int shared_experts = 0;

  constexpr int all_experts() const { return experts + shared_experts; }
  constexpr int chosen() const { return top_k + shared_experts; }
  constexpr int score_columns() const { return experts + (shared_experts > 0 ? 1 : 0); }
  bool operator==(const Routing&) const = default;
};

}  // namespace quire
