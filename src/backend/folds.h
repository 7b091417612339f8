// What follows from a Program alone, so that no family or op can be forgotten in it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backend/program.h"

namespace quire {

// As stored, without padding, and of all its experts.
std::int64_t weight_elements(const WeightDecl& weight);
std::int64_t weight_bytes(const WeightDecl& weight);

// Of all its matrices, adapters' slots among them, beside which the vectors are nothing.
std::int64_t matrix_bytes(const Program& program);

// The matrices that an op multiplies one row by: of experts, only as many as a row chooses.
struct ActiveMatrix {
  const WeightDecl* weight;
  int experts = 1;

  std::int64_t elements() const { return weight_elements(*weight) / weight->experts * experts; }
  std::int64_t bytes() const { return weight_bytes(*weight) / weight->experts * experts; }
};
std::vector<ActiveMatrix> active_matrices(const Program& program, const Op& op);

// What a step of one row reads. That is the LM head too, but only a few rows of a separate embedding.
std::int64_t active_bytes(const Program& program);

// Of one expert's matrices.
std::int64_t expert_bytes(const Program& program, const op::Experts& op);

// A text that differs whenever the arithmetic does. It leaves out the layout of the cache, and the number and
// rank of adapters' slots, which move no bit.
std::string arithmetic_of(const Program& program);

}  // namespace quire
