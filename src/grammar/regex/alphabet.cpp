#include "grammar/regex/alphabet.h"

#include <algorithm>

#include "grammar/regex/dfa_builder.h"

namespace quire::grammar::regex {
namespace {

void append(std::vector<CharRange>& ranges, char32_t first, char32_t last) {
  if (ranges.empty() || ranges.back().last + 1 < first) ranges.push_back({first, last});
  ranges.back().last = last;
}

// Cuts the characters into intervals that no set divides: interval i is from cuts[i] to before cuts[i + 1].
std::vector<char32_t> cuts_of(std::span<const CharSet> sets, Budget& budget) {
  std::vector<char32_t> cuts{0, kFirstSurrogate, kLastSurrogate + 1, kLastChar + 1};
  for (const CharSet& set : sets) {
    budget.spend(8 * std::ssize(set));
    for (const auto [first, last] : set) cuts.insert(cuts.end(), {first, last + 1});
  }
  std::ranges::sort(cuts);
  cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
  return cuts;
}

}  // namespace

Alphabet::Alphabet(std::span<const CharSet> sets, Budget& budget) {
  const std::vector<char32_t> cuts = cuts_of(sets, budget);
  const auto for_each_interval = [&](const CharSet& set, auto visit) {
    for (const auto [first, last] : set) {
      for (auto cut = std::ranges::lower_bound(cuts, first); *cut <= last; ++cut) {
        budget.spend(2);
        visit(cut - cuts.begin());
      }
    }
  };

  // Each set moves its part of every group to a new group, which is that group's successor.
  std::vector<int> groups(cuts.size());
  std::vector<int> successors(1);
  for (const CharSet& set : sets) {
    const auto first_new = std::ssize(successors);
    for_each_interval(set, [&](auto interval) {
      int& group = groups[interval];
      if (successors[group] < first_new) {
        successors[group] = static_cast<int>(successors.size());
        successors.push_back(0);
      }
      group = successors[group];
    });
  }

  std::vector<int> symbol_of(successors.size(), -1);
  for_each_interval(complement({}), [&](auto interval) {
    int& symbol = symbol_of[groups[interval]];
    if (symbol < 0) {
      symbol = static_cast<int>(size());
      members_.emplace_back();
    }
    append(members_[symbol], cuts[interval], cuts[interval + 1] - 1);
  });

  for (const CharSet& set : sets) {
    SymbolSet& symbols = symbols_.emplace_back();
    for_each_interval(set, [&](auto interval) {
      const Symbol symbol = symbol_of[groups[interval]];
      if (members_[symbol].front().first == cuts[interval]) append(symbols, symbol, symbol);
    });
  }
}

Dfa Alphabet::spell_out(const Dfa& dfa, Budget& budget) const {
  DfaBuilder builder(budget);
  std::vector<Dfa::Edge> edges;
  for (int state = 0; state < dfa.states(); ++state) {
    edges.clear();
    for (const Dfa::Edge& edge : dfa.edges_of(state))
      for (Symbol symbol = edge.first; symbol <= edge.last; ++symbol)
        for (const auto [first, last] : members_[symbol]) edges.push_back({first, last, edge.to});
    std::ranges::sort(edges, {}, &Dfa::Edge::first);
    builder.add_state(dfa.accepts[state]);
    for (const auto [first, last, to] : edges) builder.add_edge(first, last, to);
  }
  return std::move(builder).finish();
}

}  // namespace quire::grammar::regex
