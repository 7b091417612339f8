// Numbers lists by their content, from 0 in the order in which they are first seen.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace quire::grammar {

template <class T>
  requires std::has_unique_object_representations_v<T>
class Interner {
 public:
  // Invalidates the lists that were returned, and so `list` must not be one of them.
  int intern(std::span<const T> list) {
    if (2 * size() >= std::ssize(slots_)) grow();
    int& slot = slot_of(list);
    if (slot == kFree) {
      slot = size();
      values_.insert(values_.end(), list.begin(), list.end());
      first_value_.push_back(values_.size());
    }
    return slot;
  }

  std::span<const T> operator[](int id) const {
    return {values_.data() + first_value_[id], values_.data() + first_value_[id + 1]};
  }

  int size() const { return static_cast<int>(first_value_.size()) - 1; }

  // Keeps the memory.
  void clear() {
    values_.clear();
    first_value_.resize(1);
    slots_.clear();
  }

  std::size_t memory_bytes() const {
    return values_.capacity() * sizeof(T) + (first_value_.capacity() + slots_.capacity()) * sizeof(int);
  }

 private:
  static constexpr int kFree = -1;
  static constexpr std::size_t kLeastSlots = 128;

  int& slot_of(std::span<const T> list) {
    const std::string_view bytes(reinterpret_cast<const char*>(list.data()), list.size_bytes());
    for (std::size_t at = std::hash<std::string_view>{}(bytes);; ++at) {
      int& slot = slots_[at & (slots_.size() - 1)];
      if (slot == kFree || std::ranges::equal((*this)[slot], list)) return slot;
    }
  }

  void grow() {
    slots_.assign(std::max(kLeastSlots, 2 * slots_.size()), kFree);
    for (int id = 0; id < size(); ++id) slot_of((*this)[id]) = id;
  }

  std::vector<T> values_;
  std::vector<int> first_value_{0};  // Of each list, and then the number of values.
  std::vector<int> slots_;           // Open addressing. Their number is a power of two.
};

}  // namespace quire::grammar
