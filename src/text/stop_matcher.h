#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

// Cuts a growing UTF-8 text at a stop string, in time linear in the text. Of the matches that one
// push completes, the one that starts earliest wins, and then the shortest. A copy shares the tables
// and costs a few words, so build one for a request and copy it for each choice.
class StopMatcher {
 public:
  static constexpr std::size_t kMemoryPerStopByte = 48;  // Of the tables, with the allocator's waste.

  // No stop may be empty. With `include_stop`, the match itself is released too.
  StopMatcher(const std::vector<std::string>& stops, bool include_stop);

  // Returns the text that can no longer be part of a match. Not to be called once stopped(). Without
  // `may_stop`, a match may start in `text` but not end there.
  std::string push(std::string_view text, bool may_stop = true);

  bool stopped() const { return !match_.empty(); }
  std::string_view match() const { return match_; }  // The stop that was found.

  // What was held back as the possible start of a match.
  std::string finish();

 private:
  class Automaton;

  std::shared_ptr<const Automaton> automaton_;
  int state_ = 0;
  bool include_stop_;
  std::string_view match_;  // Points into the automaton.
};

}  // namespace quire
