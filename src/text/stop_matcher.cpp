#include "text/stop_matcher.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>

namespace quire {

// Aho and Corasick's automaton. A state stands for the longest end of the text that begins a stop. That
// is just what has to be held back, so a matcher needs no buffer. State 0 is the empty text.
class StopMatcher::Automaton {
 public:
  explicit Automaton(std::vector<std::string> stops) : stops_(std::move(stops)), states_(1) {
    // The stops grow a byte at a time, side by side, because a fallback needs all shorter states.
    std::vector<std::pair<std::string_view, int>> growing;
    growing.reserve(stops_.size());
    for (const std::string& stop : stops_) growing.emplace_back(stop, 0);
    for (std::size_t size = 1; !growing.empty(); ++size) {
      for (auto& [stop, state] : growing) {
        state = extend(state, stop.substr(0, size));
        if (size == stop.size()) states_[state].match_bytes = size;
      }
      for (const auto& [stop, state] : growing) {
        State& added = states_[state];
        added.match_bytes = std::max(added.match_bytes, states_[added.fallback].match_bytes);
      }
      std::erase_if(growing, [&](const auto& entry) { return entry.first.size() <= size; });
    }
  }

  int next(int state, char byte) const {
    for (;; state = states_[state].fallback) {
      if (const auto edge = edges_.find(edge_key(state, byte)); edge != edges_.end()) return edge->second;
      if (state == 0) return 0;
    }
  }

  std::string_view text_of(int state) const { return states_[state].text; }
  std::size_t match_bytes(int state) const { return states_[state].match_bytes; }

 private:
  struct State {
    std::string_view text;
    int fallback = 0;             // The state of the longest proper suffix that has one.
    std::size_t match_bytes = 0;  // Of the longest stop that ends the text.
  };

  static std::int64_t edge_key(int state, char byte) {
    return std::int64_t{state} * 256 + static_cast<unsigned char>(byte);
  }

  // The state of `text`, which is one byte longer than its parent's.
  int extend(int parent, std::string_view text) {
    const auto [edge, is_new] = edges_.try_emplace(edge_key(parent, text.back()), states_.size());
    if (is_new) states_.push_back({text, parent == 0 ? 0 : next(states_[parent].fallback, text.back())});
    return edge->second;
  }

  std::vector<std::string> stops_;
  std::vector<State> states_;
  std::unordered_map<std::int64_t, int> edges_;
};

StopMatcher::StopMatcher(const std::vector<std::string>& stops, bool include_stop)
    : automaton_(std::make_shared<const Automaton>(stops)), include_stop_(include_stop) {}

std::string StopMatcher::push(std::string_view text, bool may_stop) {
  // Places count from the start of the held text, which `text` follows.
  struct Match {
    std::size_t start;
    std::string_view stop;
  };
  const std::string_view held = automaton_->text_of(state_);
  std::optional<Match> match;
  std::size_t end = held.size();
  for (const char byte : text) {
    state_ = automaton_->next(state_, byte);
    ++end;
    const std::size_t size = automaton_->match_bytes(state_);
    if (may_stop && size > 0 && (!match || end - size < match->start)) {
      const std::string_view tail = automaton_->text_of(state_);
      match = {end - size, tail.substr(tail.size() - size)};
    }
  }

  std::size_t released = end - automaton_->text_of(state_).size();
  if (match) {
    released = match->start + (include_stop_ ? match->stop.size() : 0);
    match_ = match->stop;
    state_ = 0;
  }
  std::string result(held.substr(0, released));
  return result.append(text.substr(0, released - result.size()));
}

std::string StopMatcher::finish() { return std::string(automaton_->text_of(std::exchange(state_, 0))); }

}  // namespace quire
