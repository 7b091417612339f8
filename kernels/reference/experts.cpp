#include "kernels/reference/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quire::reference {

std::vector<ChosenExpert> choose_experts(const Mixture& mixture, std::span<const float> scores) {
  const Routing& routing = mixture.routing;
  std::vector<int> order(routing.experts);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int expert) {
    return std::isnan(scores[expert]) ? INFINITY : scores[expert];
  });
  const auto power = [&](int expert) { return std::exp(double{scores[expert]} - scores[order[0]]); };
  double total = 0;
  for (int rank = 0; rank < (routing.renormalize ? routing.top_k : routing.experts); ++rank) {
    total += power(order[rank]);
  }

  std::vector<ChosenExpert> chosen;
  for (const int expert : std::span(order).first(routing.top_k)) {
    chosen.push_back({expert, power(expert) / total * (mixture.scales.empty() ? 1 : mixture.scales[expert])});
  }
  for (int expert = routing.experts; expert < routing.all_experts(); ++expert) {
    chosen.push_back({expert, 1 / (1 + std::exp(-double{scores[routing.experts]}))});
  }
  return chosen;
}

Floats mix_experts(const Mixture& mixture, std::span<const float> in, std::span<const float> scores,
                   const std::function<Floats(const Floats&)>& round) {
  const auto project = [&](const Floats& row, const Floats& weight, const Floats& bias) {
    Floats out = linear(round ? round(row) : row, weight, static_cast<int>(row.size()));
    for (std::size_t i = 0; i < bias.size(); ++i) out[i] += bias[i];
    return out;
  };
  const int hidden = mixture.hidden;
  Floats out;
  for (; !in.empty(); in = in.subspan(hidden), scores = scores.subspan(mixture.routing.score_columns())) {
    const Floats row(in.begin(), in.begin() + hidden);
    std::vector<double> sums(hidden);
    for (const auto& [index, weight] : choose_experts(mixture, scores)) {
      const Expert& expert = mixture.experts[index];
      const Floats both = project(row, expert.gate_up, expert.gate_up_bias);
      const std::size_t width = both.size() / 2;
      const Floats gated =
          activate(std::span(both).first(width), std::span(both).last(width), mixture.activation);
      const Floats result = project(gated, expert.down, expert.down_bias);
      for (int i = 0; i < hidden; ++i) sums[i] += weight * result[i];
    }
    out.insert(out.end(), sums.begin(), sums.end());
  }
  return out;
}

}  // namespace quire::reference
