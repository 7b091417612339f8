#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/token.h"
#include "kernels/sampling.h"

namespace quire {

struct Grammar;

// Follows one choice through a grammar, which must outlive it. For one thread at a time.
//
// Both calls throw std::runtime_error if their work is over its limit, which no timing decides, or if a
// finished JSON value is not valid. The matcher is then unusable.
class GrammarMatcher {
 public:
  // `poll` is called about every millisecond of a call, and may throw to end it.
  explicit GrammarMatcher(const Grammar& grammar, std::function<void()> poll = {});
  ~GrammarMatcher();

  // Sets the bits of the tokens that may follow `output` and then `drafts`, and clears the others. Returns
  // whether the text may end there. From call to call `output` only grows, and only what is new costs time.
  bool fill_mask(std::span<const Token> output, std::span<const Token> drafts, std::span<MaskWord> mask);

  // The same without a mask.
  enum class Progress { kImpossible, kUnfinished, kComplete };
  Progress follow(std::span<const Token> output);

  std::size_t memory_bytes() const;  // Of the part that grows with the output.

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

bool allows_none(std::span<const MaskWord> mask);

}  // namespace quire
