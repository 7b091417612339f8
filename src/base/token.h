#pragma once

#include <cstdint>

namespace quire {

// A token id. quire/engine.h declares the same alias for users, so the two cannot drift apart and compile.
using Token = std::int32_t;

}  // namespace quire
