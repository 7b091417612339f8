#include "grammar/regex/dfa_builder.h"

#include <algorithm>
#include <climits>
#include <numeric>

namespace quire::grammar {
namespace {

[[noreturn]] void refuse_size(std::size_t limit, const char* unit) {
  throw Refusal("the automaton would have more than " + std::to_string(limit) + " " + unit);
}

}  // namespace

void DfaBuilder::add_state(bool accepts) {
  if (states() == kMaxDfaStates) refuse_size(kMaxDfaStates, "states");
  budget_.spend(4);
  dfa_.first_edge.push_back(static_cast<int>(dfa_.edges.size()));
  dfa_.accepts.push_back(accepts);
}

void DfaBuilder::add_edge(char32_t first, char32_t last, int to) {
  budget_.spend(3);
  if (to == Dfa::kDead) return;
  auto& edges = dfa_.edges;
  if (std::ssize(edges) > dfa_.first_edge.back() && edges.back().to == to && edges.back().last + 1 == first) {
    edges.back().last = last;
    return;
  }
  if (edges.size() == kMaxDfaEdges) refuse_size(kMaxDfaEdges, "edges");
  edges.push_back({first, last, to});
}

Dfa DfaBuilder::finish() && {
  dfa_.first_edge.push_back(static_cast<int>(dfa_.edges.size()));
  const std::vector<int> shortest = shortest_lengths(dfa_, IncomingEdges(dfa_));
  std::vector<int> numbers(shortest.size());
  int live = 0;
  for (int state = 0; state < states(); ++state)
    numbers[state] = shortest[state] == INT_MAX ? Dfa::kDead : live++;
  if (live == states()) return std::move(dfa_);

  DfaBuilder trimmed(budget_);
  for (int state = 0; state < states(); ++state) {
    if (numbers[state] == Dfa::kDead) continue;
    trimmed.add_state(dfa_.accepts[state]);
    for (const auto [first, last, to] : dfa_.edges_of(state)) trimmed.add_edge(first, last, numbers[to]);
  }
  trimmed.dfa_.first_edge.push_back(static_cast<int>(trimmed.dfa_.edges.size()));
  return std::move(trimmed.dfa_);
}

IncomingEdges::IncomingEdges(const Dfa& dfa) : edges_(dfa.edges.size()), first_(dfa.states() + 1) {
  for (const Dfa::Edge& edge : dfa.edges) ++first_[edge.to];
  std::partial_sum(first_.begin(), first_.end(), first_.begin());
  for (int from = dfa.states() - 1; from >= 0; --from) {
    for (int index = dfa.first_edge[from + 1] - 1; index >= dfa.first_edge[from]; --index)
      edges_[--first_[dfa.edges[index].to]] = {from, index};
  }
}

std::vector<int> shortest_lengths(const Dfa& dfa, const IncomingEdges& incoming) {
  std::vector<int> lengths(dfa.states(), INT_MAX);
  std::vector<int> queue;
  const auto reach = [&](int state, int length) {
    if (lengths[state] != INT_MAX) return;
    lengths[state] = length;
    queue.push_back(state);
  };
  for (int state = 0; state < dfa.states(); ++state)
    if (dfa.accepts[state]) reach(state, 0);
  for (std::size_t done = 0; done < queue.size();) {
    const int state = queue[done++];
    for (const auto& edge : incoming.of(state)) reach(edge.from, lengths[state] + 1);
  }
  return lengths;
}

DfaPtr shared(Dfa dfa) {
  if (dfa.states() == 1 && dfa.accepts_all_from(0)) return any_text();
  return std::make_shared<const Dfa>(std::move(dfa));
}

}  // namespace quire::grammar
