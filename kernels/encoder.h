// What every implementation of an encoder's kernels is given. An encoder reads each sequence whole, in one
// step, so a SequenceSlice starts at position 0 and has no pages.
//
// Attention  Each row sees all keys of its own sequence, and nothing is rotated or cached. Scores are scaled
//            by 1 / sqrt(head_dim).
//              qkv  [token][query | key | value][heads][head_dim]
//              out  [token][heads][head_dim]
//            A value that is not finite breaks the rows of its own sequence, and no others.
// Pooling    One row is made of the rows from a given one to the end of its sequence, taken in order.
// Promises   A sequence's bits depend on neither the other sequences nor the row at which it starts.
// Reference  reference::attend_whole, reference::pool.
#pragma once

namespace quire {

inline constexpr int kMaxEncoderHeadDim = 128;

struct EncoderHeads {
  int heads = 0;
  int head_dim = 0;  // Even, and at most kMaxEncoderHeadDim.

  constexpr int columns() const { return heads * head_dim; }
  bool operator==(const EncoderHeads&) const = default;
};

enum class RowPooling { kMean, kMax };

}  // namespace quire
