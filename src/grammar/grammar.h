// Structured output, through XGrammar: a format is compiled once, and then gives a mask for each position.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "kernels/sampling.h"

namespace quire {

// A compiled output constraint. It never changes, so requests share it.
class Grammar;

// Any number of threads may share one.
class GrammarCompiler {
 public:
  // `tokens` has the bytes of each id of the model's vocabulary. An empty one is no text: a format can ask
  // for it by its id, and allows it where it allows any text at all.
  GrammarCompiler(std::vector<std::string> tokens, int threads);
  ~GrammarCompiler();

  // `format` is one of XGrammar's structural-tag formats, as JSON. Fails with the cause if the format is
  // broken, or if no text can start it. Nothing bounds its time or memory: a request's format goes
  // through GrammarCache.
  std::shared_ptr<const Grammar> compile(const std::string& format);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

std::size_t memory_bytes(const Grammar& grammar);

// Follows one choice through a grammar, which must outlive it.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(const Grammar& grammar);
  ~GrammarMatcher();

  // Sets the bits of the tokens that may follow `output` and then `drafts`, and clears the others. Returns
  // whether the text may end there. From call to call `output` only grows, and only what is new costs time.
  bool fill_mask(std::span<const Token> output, std::span<const Token> drafts, std::span<MaskWord> mask);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

bool allows_none(std::span<const MaskWord> mask);

}  // namespace quire
