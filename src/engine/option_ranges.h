// The upper ends of EngineOptions' ranges, for the engine's checks and the command line's.
#pragma once

namespace quire {

inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxRunningSequences = 1 << 14;
inline constexpr int kMaxStepTokens = 1 << 17;
inline constexpr int kMaxSpeculativeTokens = 32;
inline constexpr double kMaxTuningSeconds = 300;

}  // namespace quire
