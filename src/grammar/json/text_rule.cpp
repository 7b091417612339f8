#include "grammar/json/text_rule.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "text/utf8.h"

namespace quire::grammar {
namespace {

int plain_chars_in(const Dfa::Edge& edge) {
  int count = 0;
  for (const auto [first, last] : plain_chars()) {
    count += std::max(
        0, static_cast<int>(std::min(last, edge.last) + 1) - static_cast<int>(std::max(first, edge.first)));
  }
  return count;
}

// An automaton's edges by their targets.
class Sources {
 public:
  explicit Sources(const Dfa& dfa) : first_(dfa.states() + 2), sources_(dfa.edges.size()) {
    for (const Dfa::Edge& edge : dfa.edges) ++first_[edge.to + 2];
    std::partial_sum(first_.begin(), first_.end(), first_.begin());
    for (int state = 0; state < dfa.states(); ++state) {
      for (const Dfa::Edge& edge : dfa.edges_of(state)) sources_[first_[edge.to + 1]++] = {state, &edge};
    }
  }

  // Breadth first from `states`, to each source for which visit(source, edge) is true.
  template <typename Visit>
  void spread(std::vector<int> states, const Visit& visit) const {
    for (std::size_t next = 0; next < states.size(); ++next) {
      const int target = states[next];
      for (int i = first_[target]; i < first_[target + 1]; ++i) {
        if (visit(sources_[i].first, *sources_[i].second)) states.push_back(sources_[i].first);
      }
    }
  }

 private:
  std::vector<int> first_;
  std::vector<std::pair<int, const Dfa::Edge*>> sources_;
};

}  // namespace

const CharSet& plain_chars() {
  static const CharSet set = complement(char_set({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x2028, 0x2029}}));
  return set;
}

TextRule::TextRule(DfaPtr language, int least, int most, Budget& budget)
    : dfa_(std::move(language)), least_(least), most_(most), states_(dfa_->states()) {
  study_states(budget);
  study_short_lengths(budget);
}

void TextRule::study_states(Budget& budget) {
  budget.spend(50 + 8 * std::ssize(dfa_->edges));
  static const int all_plain = plain_chars_in({0, kLastChar, 0});
  std::vector<int> accepting;
  std::vector<int> closed;
  std::vector<int> last;
  for (int index = 0; State& state : states_) {
    int plain = 0;
    for (const Dfa::Edge& edge : dfa_->edges_of(index)) plain += plain_chars_in(edge);
    state = {dfa_->accepts[index] ? 0 : kNoLimit, plain == all_plain, !dfa_->edges_of(index).empty()};
    if (state.distance == 0) accepting.push_back(index);
    if (!state.is_open) closed.push_back(index);
    if (!state.is_endless) last.push_back(index);
    ++index;
  }
  const Sources sources(*dfa_);
  sources.spread(std::move(accepting), [&](int source, const Dfa::Edge& edge) {
    if (states_[source].distance != kNoLimit) return false;
    farthest_ = states_[source].distance = states_[edge.to].distance + 1;
    return true;
  });
  sources.spread(std::move(closed), [&](int source, const Dfa::Edge& edge) {
    return plain_chars_in(edge) > 0 && std::exchange(states_[source].is_open, false);
  });
  sources.spread(std::move(last), [&](int source, const Dfa::Edge& /*edge*/) {
    return std::exchange(states_[source].is_endless, false);
  });
}

void TextRule::study_short_lengths(Budget& budget) {
  budget.spend(std::int64_t{least_} * (std::ssize(dfa_->edges) + dfa_->states()));
  live_while_short_.resize(least_ * states_.size());
  for (int length = states_.empty() ? -1 : least_ - 1; length >= 0; --length) {
    for (int state = 0; state < dfa_->states(); ++state) {
      live_while_short_[length * states_.size() + state] = can_take(state, length, {0, kLastChar});
    }
  }
}

bool TextRule::can_take(int state, int length, CharRange range) const {
  const std::span<const Dfa::Edge> edges = dfa_->edges_of(state);
  auto edge = std::ranges::lower_bound(edges, range.first, {}, &Dfa::Edge::last);
  for (; range.first <= range.last && edge != edges.end() && edge->first <= range.last; ++edge) {
    if (is_live(edge->to, length + 1)) return true;
  }
  return false;
}

// Each live prefix has a string of its own, so the prefixes of one length bound the count from below.
int TextRule::count(int enough, Budget& budget) const {
  if (is_empty()) return 0;
  if (is_endless(0)) return enough;
  std::int64_t ended = 0;
  std::map<int, std::int64_t> prefixes{{0, 1}};  // By their state.
  for (int length = 0; !prefixes.empty(); ++length) {
    std::map<int, std::int64_t> longer;
    std::int64_t going_on = 0;
    for (const auto& [state, ways] : prefixes) {
      if (accepts(state, length)) ended += ways;
      for (const Dfa::Edge& edge : dfa_->edges_of(state)) {
        budget.spend(5);
        if (!is_live(edge.to, length + 1)) continue;
        const std::int64_t more = std::min<std::int64_t>(ways * (edge.last - edge.first + 1), enough);
        longer[edge.to] += more;
        going_on += more;
      }
    }
    if (ended + going_on >= enough) return enough;
    prefixes = std::move(longer);
  }
  return static_cast<int>(ended);
}

bool TextRule::is_apart_from(const TextRule& other, Budget& budget) const {
  budget.spend(50);
  return most_ < other.least_ || other.most_ < least_ || intersection(dfa_, other.dfa_, budget)->is_empty();
}

std::string TextRule::only_text() const {
  std::string text;
  for (int state = 0; !dfa_->accepts[state]; state = dfa_->edges_of(state).front().to)
    append_utf8(text, dfa_->edges_of(state).front().first);
  return text;
}

std::size_t TextRule::memory_bytes() const {
  return sizeof(*this) + sizeof(Dfa) + dfa_->edges.size() * sizeof(Dfa::Edge) +
         states_.size() * (sizeof(State) + sizeof(int)) + live_while_short_.size() / 8;
}

}  // namespace quire::grammar
