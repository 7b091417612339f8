// Hopcroft's algorithm, in which a block is split by the sets of characters that lead into another.
#include <algorithm>
#include <numeric>

#include "grammar/regex/dfa_builder.h"

namespace quire::grammar {
namespace {

// Blocks of states that are not yet known to differ. Each is a run of `states_`.
class Partition {
 public:
  explicit Partition(int states) : states_(states), positions_(states), block_of_(states) {
    std::iota(states_.begin(), states_.end(), 0);
    positions_ = states_;
    blocks_.push_back({.begin = 0, .end = states});
    schedule(0);
  }

  int blocks() const { return static_cast<int>(blocks_.size()); }
  int block_of(int state) const { return block_of_[state]; }

  // The states of a block whose predecessors are still to be compared, or none. Valid until `split`.
  std::span<const int> next_splitter() {
    if (pending_.empty()) return {};
    Block& block = blocks_[pending_.back()];
    pending_.pop_back();
    block.is_pending = false;
    return {states_.data() + block.begin, states_.data() + block.end};
  }

  // Parts `states`, which are of one block, from the rest of it.
  void split(std::span<const int> states) {
    if (states.empty()) return;
    const int old = block_of_[states.front()];
    const int end = blocks_[old].end;
    const auto rest = end - blocks_[old].begin - std::ssize(states);
    if (rest == 0) return;
    for (const int state : states) {
      const int other = states_[--blocks_[old].end];
      std::swap(states_[positions_[state]], states_[positions_[other]]);
      std::swap(positions_[state], positions_[other]);
      block_of_[state] = blocks();
    }
    blocks_.push_back({.begin = blocks_[old].end, .end = end});
    schedule(blocks_[old].is_pending || std::ssize(states) <= rest ? blocks() - 1 : old);
  }

 private:
  struct Block {
    int begin;
    int end;
    bool is_pending = false;
  };

  void schedule(int block) {
    blocks_[block].is_pending = true;
    pending_.push_back(block);
  }

  std::vector<int> states_;
  std::vector<int> positions_;  // The inverse of `states_`.
  std::vector<int> block_of_;
  std::vector<Block> blocks_;
  std::vector<int> pending_;
};

// A state with edges into the splitter.
struct Predecessor {
  int state;
  int block;
  std::span<const CharRange> characters;
};

std::strong_ordering compare(const Predecessor& a, const Predecessor& b) {
  if (a.block != b.block) return a.block <=> b.block;
  return std::lexicographical_compare_three_way(a.characters.begin(), a.characters.end(),
                                                b.characters.begin(), b.characters.end());
}

Partition equivalent_states(const Dfa& dfa, Budget& budget) {
  Partition partition(dfa.states());
  std::vector<int> group;
  for (int state = 0; state < dfa.states(); ++state)
    if (dfa.accepts[state]) group.push_back(state);
  partition.split(group);

  const IncomingEdges incoming(dfa);
  std::vector<IncomingEdges::Edge> edges;
  std::vector<CharRange> ranges;
  std::vector<Predecessor> predecessors;
  for (auto splitter = partition.next_splitter(); !splitter.empty(); splitter = partition.next_splitter()) {
    edges.clear();
    for (const int state : splitter)
      edges.insert(edges.end(), incoming.of(state).begin(), incoming.of(state).end());
    budget.spend(std::ssize(splitter) + 8 * std::ssize(edges));
    std::ranges::sort(edges, {}, &IncomingEdges::Edge::index);

    predecessors.clear();
    ranges.clear();
    ranges.reserve(edges.size());  // The predecessors point into it.
    for (auto edge = edges.begin(); edge != edges.end();) {
      const int from = edge->from;
      const std::size_t begin = ranges.size();
      for (; edge != edges.end() && edge->from == from; ++edge) {
        const auto [first, last, to] = dfa.edges[edge->index];
        if (ranges.size() == begin || ranges.back().last + 1 != first) ranges.push_back({first, last});
        ranges.back().last = last;
      }
      predecessors.push_back({from, partition.block_of(from), std::span(ranges).subspan(begin)});
    }

    std::ranges::sort(predecessors, [](const auto& a, const auto& b) { return std::is_lt(compare(a, b)); });
    for (auto next = predecessors.begin(); next != predecessors.end();) {
      group.clear();
      for (const auto first = next; next != predecessors.end() && std::is_eq(compare(*first, *next)); ++next)
        group.push_back(next->state);
      partition.split(group);
    }
  }
  return partition;
}

}  // namespace

Dfa minimized(const Dfa& dfa, Budget& budget) {
  if (dfa.is_empty()) return dfa;
  const Partition partition = equivalent_states(dfa, budget);
  std::vector<int> numbers(partition.blocks(), Dfa::kDead);
  std::vector<int> representatives;
  const auto number_of = [&](int state) {
    int& number = numbers[partition.block_of(state)];
    if (number == Dfa::kDead) {
      number = static_cast<int>(representatives.size());
      representatives.push_back(state);
    }
    return number;
  };
  number_of(0);
  DfaBuilder builder(budget);
  while (builder.states() < std::ssize(representatives)) {
    const int state = representatives[builder.states()];
    builder.add_state(dfa.accepts[state]);
    for (const auto [first, last, to] : dfa.edges_of(state)) builder.add_edge(first, last, number_of(to));
  }
  return std::move(builder).finish();
}

}  // namespace quire::grammar
