#pragma once

#include <span>
#include <vector>

namespace quire {

// What drafting would bring one sequence in its next step.
struct DraftOutlook {
  int most_tokens = 0;
  float chance = 0;  // That a draft is accepted, if those before it are. Below 1.
};

struct StepCosts {
  int free_rows = 1;     // The rows whose arithmetic takes as long as reading the weights.
  float draft_step = 0;  // A step of the draft model, as a share of the target's. 0 if drafts cost nothing.

  // Each further row is taken to read experts of its own, this share of one row's bytes, until all are read.
  float expert_share = 0;
  int rows_for_all_experts = 1;

  // In rows of a step that is bound by arithmetic.
  float of_step(int rows) const;
};

// Decides how many drafts a step checks, with no clock: it adds the likeliest draft for as long as that
// raises the tokens expected for the step's cost. So rejections and a crowded step both end drafting.
class DraftPolicy {
 public:
  explicit DraftPolicy(StepCosts costs) : costs_(costs) {}

  // The drafts for each of `outlooks`, in a step that has `rows` rows without them and `most_rows` at most.
  // Valid until the next call.
  std::span<const int> share(std::span<const DraftOutlook> outlooks, int rows, int most_rows);

 private:
  // A sequence's next draft.
  struct Offer {
    float chance = 0;  // That it is accepted, with all before it.
    int sequence = 0;
  };

  StepCosts costs_;
  std::vector<Offer> offers_;  // A heap.
  std::vector<int> drafts_;
};

}  // namespace quire
