// Requests and output constraints for the tiny model.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "tests/engine/tiny_engine.h"
#include "tests/grammar/support.h"

namespace quire {

// The bias keeps a reply to a few tokens, so that it often repeats itself.
inline Request repetitive(int prompt_tokens, int max_tokens, int seed) {
  return {
      .prompts = {random_tokens(prompt_tokens, seed)},
      .sampling = {.logit_bias = {{5, 14}, {6, 12}, {7, 11}}, .temperature = seed % 3 * 0.5f, .seed = seed},
      .max_tokens = max_tokens,
      .logprobs = 2};
}

// Of at most 90 tokens, unless it has no max_tokens.
inline Request any_request(std::mt19937& random) {
  const auto one_in = [&](int n) { return random_int(random, 1, n) == 1; };
  Request request =
      repetitive(random_int(random, 1, 40), random_int(random, 0, 50), random_int(random, 0, 5));
  request.n = random_int(random, 1, 3);
  request.prompt_logprobs = one_in(4);
  request.min_tokens = random_int(random, 0, *request.max_tokens);
  if (one_in(3)) request.max_tokens.reset();
  if (one_in(3)) request.stop_token_ids = {random_int(random, 5, 7)};
  if (one_in(3)) request.sampling.repetition_penalty = 1.1f;
  if (one_in(3)) request.sampling.frequency_penalty = 0.1f;
  if (one_in(3)) request.sampling.presence_penalty = 1;
  if (one_in(3)) request.sampling.top_p = 0.9f;
  return request;
}

// The tiny model's ids from 32 to 126 stand for those characters.
inline OutputConstraints matching(const std::string& text,
                                  grammar::Source::Notation notation = grammar::Source::Notation::kRegex) {
  std::vector<std::string> tokens(kTinyVocab);
  for (char character = ' '; character <= '~'; ++character) tokens[character] = character;
  return {.grammar = grammar::grammar_of(notation, text, std::make_shared<grammar::Vocabulary>(tokens))};
}

}  // namespace quire
