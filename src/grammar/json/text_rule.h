#pragma once

#include <limits>
#include <vector>

#include "grammar/regex/dfa.h"

namespace quire::grammar {

inline constexpr int kNoLimit = std::numeric_limits<int>::max();

// The characters that stand for themselves in a JSON string, but for the two that end a line in a regex. Most
// tokens have no others, and so stay inside a string.
const CharSet& plain_chars();

// The strings of a language that have from `least` to `most` characters. A place in one is a state of the
// automaton and the length so far.
class TextRule {
 public:
  TextRule(DfaPtr language, int least, int most, Budget& budget);

  const Dfa& dfa() const { return *dfa_; }
  int most() const { return most_; }
  bool is_empty() const { return dfa_->is_empty() || !is_live(0, 0); }

  // Whether a string can be completed from there.
  bool is_live(int state, int length) const {
    if (length < least_) return live_while_short_[std::size_t{1} * length * states_.size() + state];
    return states_[state].distance <= most_ - length;
  }
  bool accepts(int state, int length) const { return length >= least_ && dfa_->accepts[state]; }

  // Whether a character of the range can come next.
  bool can_take(int state, int length, CharRange range) const;

  // Whether the language lets any plain characters follow, and then the string end.
  bool is_open(int state) const { return states_[state].is_open; }

  // Whether a string can always go on, whatever follows. There are then more strings than any list holds.
  bool is_endless(int state) const { return most_ == kNoLimit && states_[state].is_endless; }

  // Whether the limits on the length can matter to the next `characters`.
  bool length_matters(int length, int characters) const {
    return length < least_ || most_ - length < characters + farthest_;
  }

  // The number of its strings, but at most `enough`.
  int count(int enough, Budget& budget) const;

  // True only if they have no string in common.
  bool is_apart_from(const TextRule& other, Budget& budget) const;

  // Those of its strings that are in the language.
  TextRule within(const DfaPtr& language, Budget& budget) const {
    return {intersection(dfa_, language, budget), least_, most_, budget};
  }

  // Of a rule that has one string.
  std::string only_text() const;

  std::size_t memory_bytes() const;

 private:
  struct State {
    int distance = kNoLimit;  // To an accepting one.
    bool is_open = true;
    bool is_endless = true;
  };

  void study_states(Budget& budget);
  void study_short_lengths(Budget& budget);

  DfaPtr dfa_;
  int least_;
  int most_;
  int farthest_ = 0;  // The largest distance.
  std::vector<State> states_;
  std::vector<bool> live_while_short_;  // [length below least_][state].
};

}  // namespace quire::grammar
