// A pretend device for one model's recurrent state. A slot holds the tokens that led up to it, and a batch is
// held to the contract of kernels/gated_delta.h.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/token.h"
#include "kernels/gated_delta.h"

namespace quire {

inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(std::string("it is not so that ") + property);
}

class StateDevice {
 public:
  StateDevice(int slots, int held_tokens) : slots_(slots), held_tokens_(held_tokens) {}

  // A slice of `tokens` from position `first` to their end.
  void run(const StateSlice& slice, std::span<const Token> tokens, int first) {
    read(slice.from, tokens.first(first));
    const int end = static_cast<int>(tokens.size());
    int position = slice.from.position;
    bool has_overwritten = false;
    for (const StatePlace& save : slice.saves) {
      if (save.slot == StatePlace::kNoSlot) break;
      require(save.position >= position && save.position <= end, "saves ascend within the slice");
      require(!has_overwritten, "only the last save overwrites the start");
      has_overwritten = save.slot == slice.from.slot;
      require(saved_.insert(save.slot).second && !read_.contains(save.slot), "a saved slot has one user");
      position = save.position;
      const auto held = tokens.first(std::min(end, position + held_tokens_));
      slots_.at(save.slot) = {position, {held.begin(), held.end()}};
      ++saves;
    }
    read_.insert(slice.from.slot);
  }

  void end_batch() {
    read_.clear();
    saved_.clear();
  }

  int saves = 0;
  int replayed_tokens = 0;

 private:
  struct Slot {
    int position = -1;
    std::vector<Token> tokens;  // Up to the end of those held.
  };

  void read(StatePlace from, std::span<const Token> before) {
    if (from.slot == StatePlace::kNoSlot) return require(before.empty(), "only a first slice has no state");
    require(!saved_.contains(from.slot), "no slice saves to a slot that another starts from");
    const Slot& slot = slots_.at(from.slot);
    require(slot.position == from.position, "a slot stands where its reader thinks");
    require(from.position <= std::ssize(before) && before.size() <= slot.tokens.size(),
            "a slice starts among the held tokens");
    require(std::ranges::equal(before, std::span(slot.tokens).first(before.size())),
            "a slot holds its reader's very prefix");
    replayed_tokens += static_cast<int>(before.size()) - from.position;
  }

  std::vector<Slot> slots_;
  int held_tokens_;
  std::set<int> read_, saved_;  // In this batch.
};

}  // namespace quire
