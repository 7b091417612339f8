#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

// A template comes with a checkpoint and its data with a request, so the time, memory and stack that a
// rendering takes are all bounded.

namespace quire::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxTextBytes = std::size_t{64} << 20;  // The output, and any one string.
inline constexpr int kMaxNesting = 256;                              // Of syntax, and of values.
inline constexpr int kMaxEvaluationDepth = 1024;                     // The same, through macro calls.
inline constexpr std::size_t kMaxItems = std::size_t{1} << 20;       // Of a list.
inline constexpr std::size_t kMaxNameBytes = 256;
inline constexpr std::size_t kMaxArguments = 256;
inline constexpr int kMaxRange = 100'000;  // As in Jinja's sandbox.

// A step is one node of the template, one item of a list, or kBytesPerStep of text made or searched.
inline constexpr std::uint64_t kMaxSteps = 50'000'000;
inline constexpr std::size_t kBytesPerStep = 32;

// Of the values that are alive at one time.
inline constexpr std::int64_t kMaxHeldBytes = std::int64_t{256} << 20;

// Of the rendering on this thread. Every operation on values counts, so they are not passed around.
inline thread_local std::uint64_t steps_taken = 0;
inline thread_local std::int64_t bytes_held = 0;

inline void start_counting() { steps_taken = bytes_held = 0; }

inline void spend_steps(std::uint64_t steps) {
  steps_taken += steps;
  if (steps_taken > kMaxSteps) fail("rendering takes more than the limit of {} steps", kMaxSteps);
}

inline void spend_bytes(std::size_t bytes) { spend_steps(1 + bytes / kBytesPerStep); }

// For text that is gone through character by character, which is much slower than a copy or a search.
inline void spend_characters(std::size_t bytes) { spend_bytes(8 * bytes); }

inline void check_items(std::size_t count) {
  if (count > kMaxItems) fail("a list is longer than the limit of {} items", kMaxItems);
}

inline void check_text_size(std::size_t bytes) {
  if (bytes > kMaxTextBytes) fail("text longer than the limit of {} MiB", kMaxTextBytes >> 20);
}

// For memory that lasts until the rendering ends.
inline void hold_bytes(std::int64_t bytes) {
  bytes_held += bytes;
  if (bytes_held > kMaxHeldBytes) fail("values take more than the limit of {} MiB", kMaxHeldBytes >> 20);
}

// Counts memory for as long as it lives.
class Held {
 public:
  explicit Held(std::int64_t bytes) : bytes_(bytes) { hold_bytes(bytes); }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { bytes_held -= bytes_; }

 private:
  std::int64_t bytes_;
};

// Counts one level of a recursion for as long as it lives.
class Nested {
 public:
  Nested(int& depth, int limit) : depth_(&depth) {
    if (depth >= limit) fail("nested deeper than the limit of {} levels", limit);
    ++depth;
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --*depth_; }

 private:
  int* depth_;
};

}  // namespace quire::jinja
