// Where a slot of recurrent state (kernels/gated_delta.h) has the inputs that it holds, for host and device
// code. A token's row follows from its position alone, so a save in place writes only the step's own tokens.
#pragma once

#include "kernels/attention.h"
#include "kernels/gated_delta.h"

namespace quire {

struct HeldRing {
  int conv_taps = 0;
  int held_tokens = 0;

  constexpr int rows() const { return conv_taps - 1 + held_tokens; }
  constexpr int row_of(int position) const { return position % rows(); }

  // The positions that `save` has to write are from the first of these up to the second.
  constexpr int first_to_write(const SequenceSlice& slice, StatePlace from, StatePlace save) const {
    const int first = save.position - (conv_taps - 1);
    const int missing = save.slot == from.slot ? slice.first_position : 0;
    return first > missing ? first : missing;
  }
  constexpr int end_to_write(const SequenceSlice& slice, StatePlace save) const {
    return save.position + held_tokens < slice.context() ? save.position + held_tokens : slice.context();
  }
};

}  // namespace quire
