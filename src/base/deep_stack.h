#pragma once

#include <cstddef>
#include <functional>

namespace quire {

// Waits for `work` to run on a thread with a stack of this size, and throws what it throws. Only the part of
// the stack that is used takes memory.
void run_on_deep_stack(std::size_t stack_bytes, std::function<void()> work);

}  // namespace quire
