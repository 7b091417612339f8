#pragma once

namespace quire {

// A GPU widens a quantized weight from its scale times 2 to this power and its code's value over that, so
// that float16 holds the scales of small weights with all its precision.
inline constexpr int kValueShift = 9;

}  // namespace quire
