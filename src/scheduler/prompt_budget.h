#pragma once

#include <span>
#include <vector>

#include "scheduler/sequence.h"

namespace quire {

// Divides a step's tokens among the running prompts: equally among tenants, and what one does not need among
// the others. Among a tenant's requests, and then a request's prompts, the one that started first gets half
// and the remainder goes to the shortest. So neither a long prompt nor a short one can starve, and prompts
// end one after another, instead of all late.
class PromptBudget {
 public:
  // Sets the tokens of `prompts`, and reorders them.
  void divide(std::span<Slice> prompts, int budget);

 private:
  // A run of neighbouring slices.
  struct Group {
    std::span<Slice> slices;
    std::int64_t first_start = 0;
    std::int64_t wanted = 0;
    int granted = 0;

    // Takes what it still wants of `budget`, up to `most`.
    void take(int most, int& budget);
  };

  template <typename Key>
  static void split(std::span<Slice> slices, Key key, std::vector<Group>& groups);

  static void divide_equally(std::span<Group> groups, int budget);
  static void divide_between_oldest_and_shortest(std::span<Group> groups, int budget);

  std::vector<Group> tenants_, requests_, sequences_;  // They keep their capacity.
};

}  // namespace quire
