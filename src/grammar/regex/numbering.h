#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace quire::grammar {

// Numbers pairs of integers in the order in which they are first seen.
class PairNumbering {
 public:
  using Pair = std::pair<int, int>;

  int size() const { return static_cast<int>(pairs_.size()); }
  Pair operator[](int number) const { return pairs_[number]; }

  int number_of(int a, int b) {
    if (2 * pairs_.size() >= slots_.size()) grow();
    int& slot = slot_of({a, b});
    if (slot == kFree) {
      slot = size();
      pairs_.emplace_back(a, b);
    }
    return slot;
  }

 private:
  static constexpr int kFree = -1;

  int& slot_of(Pair pair) {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    std::uint64_t hash =
        (static_cast<std::uint64_t>(pair.first) * kGoldenRatio) ^ static_cast<unsigned>(pair.second);
    hash = (hash ^ std::rotr(hash, 29)) * kGoldenRatio;
    for (std::size_t index = hash >> 32;; ++index) {
      int& slot = slots_[index & (slots_.size() - 1)];
      if (slot == kFree || pairs_[slot] == pair) return slot;
    }
  }

  void grow() {
    slots_.assign(std::max<std::size_t>(64, 2 * slots_.size()), kFree);
    for (int number = 0; number < size(); ++number) slot_of(pairs_[number]) = number;
  }

  std::vector<Pair> pairs_;
  std::vector<int> slots_;  // Open addressing. The size is a power of two.
};

}  // namespace quire::grammar
