#include "text/stop_matcher.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

namespace quire {

// An Aho-Corasick automaton. A state stands for the longest suffix of the text that begins a stop. That
// is just what has to be held back, so a matcher needs no buffer. State 0 is the empty text.
class StopMatcher::Automaton {
 public:
  // The states are made in the order of their lengths, because a failure link needs all shorter ones. As the
  // stops are sorted, a state's children then lie side by side, in the order of their last bytes.
  explicit Automaton(std::vector<std::string> stops) : stops_(std::move(stops)) {
    std::ranges::sort(stops_);
    std::size_t bytes = 0;
    std::vector<std::pair<std::string_view, int>> growing;
    growing.reserve(stops_.size());
    for (const std::string& stop : stops_) {
      growing.emplace_back(stop, 0);
      bytes += stop.size();
    }
    states_.reserve(bytes + 1);
    states_.emplace_back();
    for (int size = 1; !growing.empty(); ++size) {
      for (auto& [stop, state] : growing) {
        state = extend(state, stop.substr(0, size));
        if (size == std::ssize(stop)) states_[state].match_bytes = size;
      }
      std::erase_if(growing, [&](const auto& entry) { return std::ssize(entry.first) <= size; });
    }
  }

  int next(int state, char byte) const {
    const auto last_byte = [](const State& child) {
      return static_cast<unsigned char>(child.text[child.size - 1]);
    };
    const auto wanted = static_cast<unsigned char>(byte);
    for (;; state = states_[state].fallback) {
      const auto children = std::span(states_).subspan(states_[state].first_child, states_[state].children);
      const auto child = std::ranges::lower_bound(children, wanted, {}, last_byte);
      if (child != children.end() && last_byte(*child) == wanted)
        return static_cast<int>(&*child - states_.data());
      if (state == 0) return 0;
    }
  }

  std::string_view text_of(int state) const {
    return {states_[state].text, static_cast<std::size_t>(states_[state].size)};
  }
  std::size_t match_bytes(int state) const { return states_[state].match_bytes; }

 private:
  struct State {
    const char* text = "";  // In a stop.
    int size = 0;
    int fallback = 0;     // The failure link: the state of the longest proper suffix that has one.
    int match_bytes = 0;  // Of the longest stop that ends the text.
    int first_child = 0;
    int children = 0;
  };
  static_assert(sizeof(State) < kMemoryPerStopByte);

  // The state of `text`, which is one byte longer than its parent's.
  int extend(int parent, std::string_view text) {
    const int last = static_cast<int>(states_.size()) - 1;
    if (states_[parent].children > 0 && text_of(last).back() == text.back()) return last;
    const int fallback = parent == 0 ? 0 : next(states_[parent].fallback, text.back());
    states_.push_back({.text = text.data(),
                       .size = static_cast<int>(text.size()),
                       .fallback = fallback,
                       .match_bytes = states_[fallback].match_bytes});
    if (states_[parent].children++ == 0) states_[parent].first_child = last + 1;
    return last + 1;
  }

  std::vector<std::string> stops_;
  std::vector<State> states_;
};

StopMatcher::StopMatcher(const std::vector<std::string>& stops, bool include_stop)
    : automaton_(std::make_shared<const Automaton>(stops)), include_stop_(include_stop) {}

std::string StopMatcher::push(std::string_view text, bool may_stop) {
  // Offsets count from the start of the held text, which `text` follows.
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
