#pragma once

namespace quire {

// Stands for Quire's arithmetic in the fingerprint. A change that moves a bit of any result must raise it,
// and no other change may. The golden logprobs in tests/golden hold it to both.
inline constexpr int kNumericsVersion = 4;

}  // namespace quire
