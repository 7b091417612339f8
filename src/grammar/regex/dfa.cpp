#include "grammar/regex/dfa.h"

#include <algorithm>
#include <bit>
#include <climits>

#include "grammar/regex/dfa_builder.h"
#include "grammar/regex/numbering.h"

namespace quire::grammar {
namespace {

constexpr int kDead = Dfa::kDead;
constexpr int kStepsPerLookup = 3;

const DfaPtr& no_text() {
  static const DfaPtr dfa = std::make_shared<const Dfa>(Dfa{.edges = {}, .first_edge = {0}, .accepts = {}});
  return dfa;
}

bool is_any_text(const DfaPtr& dfa) { return dfa->states() == 1 && dfa->accepts_all_from(0); }

// Calls `visit(first, last, to_a, to_b)` on each range that has an edge in either, in ascending order.
template <class Visit>
void overlay(std::span<const Dfa::Edge> a, std::span<const Dfa::Edge> b, Visit visit) {
  constexpr Dfa::Edge kNone{kLastChar + 1, kLastChar + 1, kDead};
  for (char32_t first = 0; !a.empty() || !b.empty();) {
    const Dfa::Edge x = a.empty() ? kNone : a.front();
    const Dfa::Edge y = b.empty() ? kNone : b.front();
    first = std::max(first, std::min(x.first, y.first));
    const bool in_x = x.first <= first;
    const bool in_y = y.first <= first;
    const char32_t last = std::min<char32_t>(in_x ? x.last : x.first - 1, in_y ? y.last : y.first - 1);
    visit(first, last, in_x ? x.to : kDead, in_y ? y.to : kDead);
    if (x.last == last) a = a.subspan(1);
    if (y.last == last) b = b.subspan(1);
    first = last + 1;
  }
}

// The texts for which `keeps(in a, in b)` holds. It must not hold for a text in neither.
DfaPtr product(const Dfa& a, const Dfa& b, bool (*keeps)(bool, bool), Budget& budget) {
  const bool needs_a = !keeps(false, true);
  const bool needs_b = !keeps(true, false);
  Numbering<2> pairs;
  const auto number_of = [&](int x, int y) {
    budget.spend(kStepsPerLookup);
    if ((needs_a && x == kDead) || (needs_b && y == kDead)) return kDead;
    return pairs.number_of({x, y});
  };
  number_of(0, 0);
  DfaBuilder builder(budget);
  while (builder.states() < pairs.size()) {
    const auto [x, y] = pairs[builder.states()];
    builder.add_state(keeps(x != kDead && a.accepts[x], y != kDead && b.accepts[y]));
    const std::span<const Dfa::Edge> none;
    overlay(x == kDead ? none : a.edges_of(x), y == kDead ? none : b.edges_of(y),
            [&](char32_t first, char32_t last, int to_x, int to_y) {
              builder.add_edge(first, last, number_of(to_x, to_y));
            });
  }
  return shared(std::move(builder).finish());
}

// The length of the longest text that each state accepts, or INT_MAX if it can reach a cycle.
std::vector<int> longest_lengths(const Dfa& dfa, const IncomingEdges& incoming) {
  std::vector<int> lengths(dfa.states(), INT_MAX);
  std::vector<int> open_edges(dfa.states());
  std::vector<int> ready;
  for (int state = 0; state < dfa.states(); ++state) {
    open_edges[state] = static_cast<int>(dfa.edges_of(state).size());
    if (open_edges[state] == 0) ready.push_back(state);
  }
  while (!ready.empty()) {
    const int state = ready.back();
    ready.pop_back();
    lengths[state] = 0;
    for (const auto& edge : dfa.edges_of(state))
      lengths[state] = std::max(lengths[state], lengths[edge.to] + 1);
    for (const auto& edge : incoming.of(state))
      if (--open_edges[edge.from] == 0) ready.push_back(edge.from);
  }
  return lengths;
}

}  // namespace

int Dfa::next(int state, char32_t character) const {
  const auto candidates = edges_of(state);
  const auto edge = std::ranges::lower_bound(candidates, character, {}, &Edge::last);
  return edge != candidates.end() && edge->first <= character ? edge->to : kDead;
}

bool Dfa::matches(std::string_view utf8) const {
  int state = is_empty() ? kDead : 0;
  while (state != kDead && !utf8.empty()) {
    const auto character = take_char(utf8);
    state = character ? next(state, *character) : kDead;
  }
  return state != kDead && accepts[state];
}

bool Dfa::accepts_all_from(int state) const {
  const auto out = edges_of(state);
  return accepts[state] && out.size() == 2 && out[0].to == state && out[1].to == state && out[0].first == 0 &&
         out[0].last == kFirstSurrogate - 1 && out[1].first == kLastSurrogate + 1 && out[1].last == kLastChar;
}

const DfaPtr& any_text() {
  static const DfaPtr dfa = std::make_shared<const Dfa>(
      Dfa{.edges = {{0, kFirstSurrogate - 1, 0}, {kLastSurrogate + 1, kLastChar, 0}},
          .first_edge = {0, 2},
          .accepts = {true}});
  return dfa;
}

DfaPtr one_of_texts(std::span<const std::string> utf8, Budget& budget) {
  if (utf8.empty()) return no_text();
  for (const std::string& text : utf8) budget.spend(std::ssize(text) + 2 * std::bit_width(utf8.size()));
  std::vector<std::string_view> rests(utf8.begin(), utf8.end());
  std::ranges::sort(rests);  // UTF-8 sorts as its code points do.
  rests.erase(std::ranges::unique(rests).begin(), rests.end());

  // A trie whose leaves are one state. A node holds what is left of the texts that pass through it.
  std::vector<std::span<std::string_view>> nodes{rests};
  int leaf = kDead;
  const auto add_node = [&](std::span<std::string_view> node) {
    const bool is_leaf = node.back().empty();
    if (is_leaf && leaf != kDead) return leaf;
    if (is_leaf) leaf = static_cast<int>(nodes.size());
    nodes.push_back(node);
    return static_cast<int>(nodes.size()) - 1;
  };
  DfaBuilder builder(budget);
  while (builder.states() < std::ssize(nodes)) {
    const auto node = nodes[builder.states()];
    builder.add_state(node.front().empty());
    for (auto next = node.begin() + node.front().empty(); next != node.end();) {
      const auto first = next++;
      const std::string_view text = *first;
      const auto character = take_char(*first);
      if (!character) throw Refusal("a string is not valid UTF-8");
      const std::string_view bytes = text.substr(0, text.size() - first->size());
      for (; next != node.end() && next->starts_with(bytes); ++next) next->remove_prefix(bytes.size());
      builder.add_edge(*character, *character, add_node({first, next}));
    }
  }
  return shared(std::move(builder).finish());
}

DfaPtr with_length(const DfaPtr& language, int least, int most, Budget& budget) {
  if (language->is_empty() || (least <= 0 && most == INT_MAX)) return language;
  if (least > most) return no_text();
  budget.spend(2 * (language->states() + std::ssize(language->edges)));
  const IncomingEdges incoming(*language);
  const std::vector<int> shortest = shortest_lengths(*language, incoming);
  const std::vector<int> longest = longest_lengths(*language, incoming);

  // A state is paired with the length so far, until all that may follow is within the bounds.
  constexpr int kUncounted = -1;
  Numbering<2> pairs;
  const auto number_of = [&](int state, int length) {
    budget.spend(kStepsPerLookup);
    if (length == kUncounted) return pairs.number_of({state, kUncounted});
    const int low = length + shortest[state];
    const int high = longest[state] == INT_MAX ? INT_MAX : length + longest[state];
    if (low > most || high < least) return kDead;
    return pairs.number_of({state, low >= least && high <= most ? kUncounted : length});
  };
  if (number_of(0, 0) == kDead) return no_text();
  if (pairs[0][1] == kUncounted) return language;
  DfaBuilder builder(budget);
  while (builder.states() < pairs.size()) {
    const auto [state, length] = pairs[builder.states()];
    builder.add_state(language->accepts[state] && (length == kUncounted || length >= least));
    for (const auto [first, last, to] : language->edges_of(state))
      builder.add_edge(first, last, number_of(to, length == kUncounted ? kUncounted : length + 1));
  }
  return shared(std::move(builder).finish());
}

DfaPtr intersection(const DfaPtr& a, const DfaPtr& b, Budget& budget) {
  if (a == b || a->is_empty() || is_any_text(b)) return a;
  if (b->is_empty() || is_any_text(a)) return b;
  return product(*a, *b, [](bool in_a, bool in_b) { return in_a && in_b; }, budget);
}

DfaPtr difference(const DfaPtr& a, const DfaPtr& b, Budget& budget) {
  if (a->is_empty() || b->is_empty()) return a;
  if (a == b || is_any_text(b)) return no_text();
  return product(*a, *b, [](bool in_a, bool in_b) { return in_a && !in_b; }, budget);
}

DfaPtr union_of(const DfaPtr& a, const DfaPtr& b, Budget& budget) {
  if (a == b || b->is_empty() || is_any_text(a)) return a;
  if (a->is_empty() || is_any_text(b)) return b;
  // Without minimizing, one operand's states would live on where the other already accepts everything.
  return shared(
      minimized(*product(*a, *b, [](bool in_a, bool in_b) { return in_a || in_b; }, budget), budget));
}

}  // namespace quire::grammar
