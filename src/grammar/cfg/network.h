// A grammar as an automaton over bytes and special tokens for each rule.
#pragma once

#include <memory>

#include "grammar/cfg/expression.h"

namespace quire::grammar {

struct Network;

// It has only states from which the text can be completed. Throws a Refusal if no text matches.
std::shared_ptr<const Network> build_network(const Expression& start, const Rules& rules, Budget& budget);

std::size_t memory_bytes(const Network& network);

}  // namespace quire::grammar
