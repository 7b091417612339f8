#pragma once

#include <memory>

namespace quire {

struct Grammar;
struct ThinkingBudget;

// What Quire's own front ends may add to a Request. Either may be null.
struct OutputConstraints {
  std::shared_ptr<const Grammar> grammar;
  std::shared_ptr<const ThinkingBudget> thinking_budget;
};

}  // namespace quire
