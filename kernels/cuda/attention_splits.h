// Where a layer's keys are cut into splits. The edges depend on nothing but the position and the layer's
// window, so every plan sums a row alike.
#pragma once

namespace quire::cuda {

// The keys of the shortest split. Every edge is a multiple of it.
inline constexpr int kSplitKeys = 256;

// Short splits give a lone sequence more multiprocessors, but cost a merge each. So their size doubles
// whenever the position grows fourfold, and both their size and their number follow the context's square
// root:
//   level           0    1      2      3       4
//   from position   0    1,024  4,096  16,384  65,536
//   keys            256  512    1,024  2,048   4,096
//   first split     0    4      10     22      46
// With a window they stop growing at its length, since a row never sees more keys than that.
class Splits {
 public:
  constexpr explicit Splits(int window = 0) : top_level_(window > 0 ? Splits().level_of(window - 1) : 10) {}

  // Of the split that holds `key`.
  constexpr int keys_at(int key) const { return kSplitKeys << level_of(key); }
  constexpr int end_of(int key) const { return (key | (keys_at(key) - 1)) + 1; }
  constexpr int index_of(int key) const { return (2 << level_of(key)) - 2 + key / keys_at(key); }

  constexpr bool is_edge(int key) const { return key % kSplitKeys == 0 && (key & (keys_at(key) - 1)) == 0; }

  constexpr int first_key(int index) const {
    int level = 0;
    while (level < top_level_ && index + 2 >= 6 << level) ++level;
    return (index + 2 - (2 << level)) * (kSplitKeys << level);
  }

  constexpr int count(int context) const { return context > 0 ? index_of(context - 1) + 1 : 0; }

 private:
  constexpr int level_of(int key) const {
    int level = 0;
    for (int rest = key / (4 * kSplitKeys); rest > 0 && level < top_level_; rest /= 4) ++level;
    return level;
  }

  int top_level_;
};

}  // namespace quire::cuda
