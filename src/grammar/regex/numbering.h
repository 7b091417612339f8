// Hash consing of the small tuples that stand for states and terms.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

namespace quire::grammar {

// Numbers tuples of N integers in the order in which they are first seen.
template <std::size_t N>
class Numbering {
 public:
  using Key = std::array<int, N>;

  int size() const { return static_cast<int>(keys_.size()); }
  Key operator[](int number) const { return keys_[number]; }

  int number_of(const Key& key) {
    if (2 * keys_.size() >= slots_.size()) grow();
    int& slot = slot_of(key);
    if (slot == kFree) {
      slot = size();
      keys_.push_back(key);
    }
    return slot;
  }

 private:
  static constexpr int kFree = -1;

  int& slot_of(const Key& key) {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    std::uint64_t hash = seed_;
    for (const int part : key) hash = std::rotr((hash + static_cast<unsigned>(part)) * kGoldenRatio, 29);
    for (std::size_t index = (hash * kGoldenRatio) >> 32;; ++index) {
      int& slot = slots_[index & (slots_.size() - 1)];
      if (slot == kFree || keys_[slot] == key) return slot;
    }
  }

  void grow() {
    slots_.assign(std::max<std::size_t>(64, 2 * slots_.size()), kFree);
    for (int number = 0; number < size(); ++number) slot_of(keys_[number]) = number;
  }

  // A pattern chooses its counts freely, and must not be able to choose colliding ones.
  static std::uint64_t process_seed() {
    static const std::uint64_t seed = [] {
      std::random_device device;
      return std::uniform_int_distribution<std::uint64_t>()(device);
    }();
    return seed;
  }

  std::uint64_t seed_ = process_seed();
  std::vector<Key> keys_;
  std::vector<int> slots_;  // Open addressing. The size is a power of two.
};

}  // namespace quire::grammar
