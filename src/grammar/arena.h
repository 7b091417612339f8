// Memory for the parts of a recognizer's states, which never change and are shared from state to state. A
// mask tries many ways on from one state, and takes each back.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "grammar/budget.h"

namespace quire::grammar {

class Arena {
 public:
  static constexpr std::size_t kMostBytes = 128 << 20;

  struct Mark {
    std::uint32_t block = 0;
    std::uint32_t used = 0;
  };

  std::size_t memory_bytes() const { return total_bytes_; }

  Mark mark() const { return end_; }
  void rewind(Mark mark) { end_ = mark; }

  template <typename T>
  std::span<T> copy(std::span<const T> items) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= kAlignment);
    auto* const first = reinterpret_cast<T*>(allocate(items.size_bytes()));
    std::uninitialized_copy(items.begin(), items.end(), first);
    return {first, items.size()};
  }

  template <typename T>
  T* make(const T& item) {
    return copy<T>({&item, 1}).data();
  }

 private:
  static constexpr std::size_t kAlignment = 8;
  static constexpr std::size_t kBlockBytes = 16 << 10;

  std::byte* allocate(std::size_t bytes) {
    bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    if (end_.used + bytes > blocks_[end_.block].size()) open_block(bytes);
    end_.used += bytes;
    return blocks_[end_.block].data() + end_.used - bytes;
  }

  void open_block(std::size_t bytes) {
    if (end_.block + 1 == blocks_.size()) blocks_.emplace_back();
    std::vector<std::byte>& block = blocks_[end_.block + 1];
    if (block.size() < bytes) {
      total_bytes_ += std::max(bytes, kBlockBytes) - block.size();
      if (total_bytes_ > kMostBytes) throw OverBudget("following it takes more than the limit of 128 MiB");
      block = std::vector<std::byte>(std::max(bytes, kBlockBytes));
    }
    end_ = {end_.block + 1, 0};
  }

  std::vector<std::vector<std::byte>> blocks_{1};
  std::size_t total_bytes_ = 0;
  Mark end_;
};

}  // namespace quire::grammar
