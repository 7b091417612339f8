#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>

namespace quire {

// While it lives, a tokenizer that encodes much text on this thread calls `check` every few milliseconds,
// which may throw to end that. It is told the most scratch memory that has been, or is about to be, needed.
// It belongs to the thread so that the templates and readers between a request and the tokenizer need not
// know.
class EncodeWatch {
 public:
  using Check = std::function<void(std::size_t scratch_bytes)>;

  explicit EncodeWatch(Check check) : check_(std::move(check)), outer_(std::exchange(current, this)) {}
  EncodeWatch(const EncodeWatch&) = delete;
  EncodeWatch& operator=(const EncodeWatch&) = delete;
  ~EncodeWatch() { current = outer_; }

  // For tokenizers, before they work on `steps` more bytes or merges.
  static void announce(std::size_t steps, std::size_t scratch_bytes = 0) {
    EncodeWatch* watch = current;
    if (!watch) return;
    watch->scratch_bytes_ = std::max(watch->scratch_bytes_, scratch_bytes);
    watch->steps_ += steps;
    if (watch->steps_ < kStepsBetweenChecks) return;
    watch->steps_ = 0;
    watch->check_(watch->scratch_bytes_);
  }

 private:
  static constexpr std::size_t kStepsBetweenChecks = 1 << 15;
  static inline thread_local EncodeWatch* current = nullptr;

  Check check_;
  EncodeWatch* outer_;
  std::size_t steps_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace quire
