#include "grammar/cfg/network.h"

#include <algorithm>
#include <bitset>
#include <numeric>

#include "grammar/cfg/nfa.h"

namespace quire::grammar {
namespace {

using Kind = Network::Kind;
using Edge = Network::Edge;

// Which texts lead from a state to the end of its rule.
struct Reach {
  bool empty = false;
  bool nonempty = false;

  bool any() const { return empty || nonempty; }
};

Reach reach_by(const Edge& edge, const Nfa& nfa, const std::vector<Reach>& reach) {
  const auto called = [&] { return reach[nfa.rule_starts[edge.label]]; };
  switch (edge.kind) {
    case Kind::kReturn:
    case Kind::kAccept:
      return {.empty = true};
    case Kind::kEpsilon:
      return reach[edge.to];
    case Kind::kIfNullable:
      return called().empty ? reach[edge.to] : Reach{};
    case Kind::kCall:
      return {.nonempty = called().nonempty && reach[edge.to].any()};
    default:
      return {.nonempty = reach[edge.to].any()};
  }
}

// The least fixed point. A state changes at most twice, and then the arcs that depend on it are looked at
// again.
std::vector<Reach> find_reach(const Nfa& nfa) {
  struct Dependent {
    int arc;
    int next;
  };
  constexpr int kNone = -1;
  std::vector<int> first_dependent(nfa.states, kNone);
  std::vector<Dependent> dependents;
  std::vector<Reach> reach(nfa.states);
  std::vector<int> changed;

  const auto depend = [&](int arc, int state) {
    dependents.push_back({arc, std::exchange(first_dependent[state], static_cast<int>(dependents.size()))});
  };
  const auto update = [&](const Nfa::Arc& arc) {
    nfa.budget.spend();
    const Reach by_edge = reach_by(arc.edge, nfa, reach);
    Reach& known = reach[arc.from];
    if (by_edge.empty <= known.empty && by_edge.nonempty <= known.nonempty) return;
    known = {known.empty || by_edge.empty, known.nonempty || by_edge.nonempty};
    changed.push_back(arc.from);
  };

  for (int arc = 0; arc < std::ssize(nfa.arcs); ++arc) {
    const Edge& edge = nfa.arcs[arc].edge;
    if (edge.kind == Kind::kReturn || edge.kind == Kind::kAccept)
      update(nfa.arcs[arc]);
    else
      depend(arc, edge.to);
    if (edge.kind == Kind::kCall || edge.kind == Kind::kIfNullable) depend(arc, nfa.rule_starts[edge.label]);
  }
  while (!changed.empty()) {
    const int state = changed.back();
    changed.pop_back();
    for (int at = first_dependent[state]; at != kNone; at = dependents[at].next)
      update(nfa.arcs[dependents[at].arc]);
  }
  return reach;
}

// Removes the edges by which no text can be completed.
void trim(Nfa& nfa) {
  const std::vector<Reach> reach = find_reach(nfa);
  if (!reach[nfa.start].any()) throw Refusal("no text matches the grammar");
  std::erase_if(nfa.arcs, [&](const Nfa::Arc& arc) { return !reach_by(arc.edge, nfa, reach).any(); });
  for (Nfa::Arc& arc : nfa.arcs)
    if (arc.edge.kind == Kind::kIfNullable) arc.edge.kind = Kind::kEpsilon;
}

void sort_edges(const Nfa& nfa, Network& network) {
  std::vector<int>& first = network.first_edge;
  first.resize(nfa.states + 1);
  for (const Nfa::Arc& arc : nfa.arcs) ++first[arc.from];
  std::inclusive_scan(first.begin(), first.end(), first.begin());
  network.edges.resize(nfa.arcs.size());
  for (const Nfa::Arc& arc : nfa.arcs) network.edges[--first[arc.from]] = arc.edge;
  for (int state = 0; state < nfa.states; ++state) {
    nfa.budget.spend(first[state + 1] - first[state]);
    std::ranges::sort(network.edges.begin() + first[state], network.edges.begin() + first[state + 1], {},
                      &Edge::kind);
  }
}

// Tarjan's algorithm, on the graph in which a state leads to those that it predicts before any input.
void find_components(Network& network, Budget& budget) {
  constexpr int kDone = std::numeric_limits<int>::max();
  struct Visit {
    int state;
    int order;
    std::span<const Edge> rest;
  };
  std::vector<int> low(network.first_edge.size());  // 0 until it is visited.
  std::vector<int> component(low.size());
  std::vector<Visit> path;
  std::vector<int> open;
  int visits = 0;
  int components = 0;

  const auto enter = [&](int state) {
    low[state] = ++visits;
    open.push_back(state);
    path.push_back({state, visits, network.edges_of(state)});
  };
  for (Network::Rule& rule : network.rules) {
    if (low[rule.start] == 0) enter(rule.start);
    while (!path.empty()) {
      budget.spend();
      auto& [state, order, rest] = path.back();
      if (!rest.empty() && rest.front().kind <= Kind::kCall) {
        const Edge& edge = rest.front();
        const int target = edge.kind == Kind::kCall ? network.rules[edge.label].start : edge.to;
        if (low[target] == 0) {
          enter(target);
        } else {
          low[state] = std::min(low[state], low[target]);
          rest = rest.subspan(1);
        }
        continue;
      }
      if (low[state] == order) {
        for (++components; low[state] != kDone; open.pop_back()) {
          low[open.back()] = kDone;
          component[open.back()] = components;
        }
      }
      path.pop_back();
    }
    rule.component = component[rule.start];
  }
}

void find_byte_classes(Network& network) {
  std::bitset<257> begins_class;
  for (const Edge& edge : network.edges)
    if (edge.kind == Kind::kBytes) begins_class.set(edge.first).set(edge.last + 1);
  for (std::size_t byte = 1; byte < network.byte_class.size(); ++byte)
    network.byte_class[byte] = network.byte_class[byte - 1] + begins_class[byte];
}

}  // namespace

std::shared_ptr<const Network> build_network(const Expression& start, const Rules& rules, Budget& budget) {
  Nfa nfa = build_nfa(start, rules, budget);
  trim(nfa);
  const auto network = std::make_shared<Network>();
  network->start = nfa.start;
  network->countdowns = std::move(nfa.countdowns);
  network->excluded = std::move(nfa.excluded);
  for (const int state : nfa.rule_starts) network->rules.push_back({.start = state});
  sort_edges(nfa, *network);
  find_components(*network, budget);
  find_byte_classes(*network);
  return network;
}

std::size_t memory_bytes(const Network& network) {
  std::size_t bytes = sizeof network + std::span(network.edges).size_bytes() +
                      std::span(network.first_edge).size_bytes() + std::span(network.rules).size_bytes() +
                      std::span(network.countdowns).size_bytes();
  for (const std::vector<Token>& tokens : network.excluded)
    bytes += sizeof(std::vector<Token>) + std::span(tokens).size_bytes();
  return bytes;
}

}  // namespace quire::grammar
