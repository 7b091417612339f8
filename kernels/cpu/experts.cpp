#include "kernels/cpu/experts.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/elementwise.h"

namespace quire::cpu {
namespace {

// Offsets into the scratch memory. Each choice of each row has a slot, and an expert's slots lie together.
// First come the slots' inputs, which their results later replace.
struct ExpertScratch {
  explicit ExpertScratch(const Experts& experts)
      : slots(experts.in.count * experts.routing.chosen()),
        activations(std::size_t{1} * slots * row_stride(experts.gate_up.inputs) * sizeof(float)),
        rounded_slots(activations + std::size_t{1} * slots * row_stride(experts.down.inputs) * sizeof(float)),
        rounded_rows(rounded_slots +
                     rounded_bytes(slots, std::max(experts.gate_up.inputs, experts.down.inputs))),
        end(rounded_rows + rounded_bytes(experts.in.count, experts.gate_up.inputs)) {}

  int slots;
  std::size_t activations;
  std::size_t rounded_slots;
  std::size_t rounded_rows;
  std::size_t end;
};

}  // namespace

std::size_t scratch_bytes(const Experts& experts) { return ExpertScratch(experts).end; }

int ExpertMixer::mix(const Experts& experts, std::span<Product> next, ThreadPool& pool) {
  const int rows = experts.in.count;
  const int chosen = experts.routing.chosen();
  choices_.resize(std::size_t{1} * rows * chosen);
  const auto choices_of = [&](int row) { return std::span(choices_).subspan(row * chosen, chosen); };
  pool.for_each(rows, [&](int row, int) { choose(experts, experts.scores[row], choices_of(row)); });
  group_by_expert(experts);

  const Product ungrouped{.in = experts.in,
                          .matrix = experts.gate_up,
                          .dots = experts.dots,
                          .rounded = experts.scratch + ExpertScratch(experts).rounded_rows};
  pool.for_each(rows, [&](int row, int) {
    if (ungrouped.rounds_inputs()) round_row(ungrouped, row);
    for (const Choice& choice : choices_of(row)) {
      copy_row(ungrouped, row, gate_ups_[groups_[choice.expert].product], choice.row);
    }
  });
  multiply(gate_ups_, downs_, pool);

  if (rows > 0 && downs_.front().rounds_inputs()) {
    pool.for_each(rows, [&](int row, int) {
      for (const Choice& choice : choices_of(row)) {
        round_row(downs_[groups_[choice.expert].product], choice.row);
      }
    });
  }
  multiply(downs_, next, pool);

  const int columns = experts.down.strips() * kStripColumns;  // With the padding that a Product writes.
  pool.for_each(rows, [&](int row, int) {
    std::fill_n(experts.out[row], columns, 0.0f);
    for (const Choice& choice : choices_of(row)) {
      const Rows& results = downs_[groups_[choice.expert].product].out;
      add_weighted(experts.out[row], results[choice.row], choice.weight, columns);
    }
  });
  return static_cast<int>(downs_.size());
}

// One pass keeps the best so far in order, with their scores in place of weights.
void ExpertMixer::choose(const Experts& experts, const float* scores, std::span<Choice> choices) {
  const Routing& routing = experts.routing;
  const std::span<Choice> routed = choices.first(routing.top_k);
  for (int expert = 0; expert < routing.experts; ++expert) {
    const float score = std::isnan(scores[expert]) ? INFINITY : scores[expert];
    int rank = std::min(expert, routing.top_k);
    for (; rank > 0 && routed[rank - 1].weight < score; --rank) {
      if (rank < routing.top_k) routed[rank] = routed[rank - 1];
    }
    if (rank < routing.top_k) routed[rank] = {expert, score};
  }

  const float highest = routed.empty() ? 0 : routed.front().weight;
  float total = 0;
  for (int i = 0; i < (routing.renormalize ? routing.top_k : routing.experts); ++i) {
    total += std::exp((routing.renormalize ? routed[i].weight : scores[i]) - highest);
  }
  for (Choice& choice : routed) {
    choice.weight =
        std::exp(choice.weight - highest) / total * (experts.scales ? experts.scales[choice.expert] : 1);
  }
  for (int i = 0; i < routing.shared_experts; ++i) {
    choices[routing.top_k + i] = {routing.experts + i, 1 / (1 + std::exp(-scores[routing.experts]))};
  }
}

void ExpertMixer::group_by_expert(const Experts& experts) {
  groups_.assign(experts.routing.all_experts(), {});
  for (Choice& choice : choices_) choice.row = groups_[choice.expert].rows++;

  const ExpertScratch scratch(experts);
  const int hidden = experts.gate_up.inputs;
  const int width = experts.down.inputs;
  const Rows slots{reinterpret_cast<float*>(experts.scratch), scratch.slots, row_stride(hidden)};
  const Rows activations{reinterpret_cast<float*>(experts.scratch + scratch.activations), scratch.slots,
                         row_stride(width)};
  std::byte* const rounded = experts.scratch + scratch.rounded_slots;
  for (std::vector<Product>* products : {&gate_ups_, &downs_}) {
    products->clear();
    products->reserve(groups_.size());
  }
  for (int expert = 0, first = 0; expert < std::ssize(groups_); first += groups_[expert++].rows) {
    const int rows = groups_[expert].rows;
    if (rows == 0) continue;
    groups_[expert].product = static_cast<int>(gate_ups_.size());
    gate_ups_.push_back({.in = slots.slice(first, rows),
                         .matrix = experts.gate_up.expert(expert),
                         .out = activations.slice(first, rows),
                         .dots = experts.dots,
                         .rounded = rounded + rounded_bytes(first, hidden),
                         .activation = experts.activation,
                         .bias = experts.gate_up_bias ? experts.gate_up_bias + expert * 2 * width : nullptr});
    downs_.push_back({.in = activations.slice(first, rows),
                      .matrix = experts.down.expert(expert),
                      .out = slots.slice(first, rows),
                      .dots = experts.dots,
                      .rounded = rounded + rounded_bytes(first, width),
                      .bias = experts.down_bias ? experts.down_bias + expert * hidden : nullptr});
  }
}

}  // namespace quire::cpu
