// The ranges of EngineOptions, for the engine's checks and the command line's.
#pragma once

#include <array>

namespace quire {

inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxRunningSequences = 1 << 14;
inline constexpr int kMaxStepTokens = 1 << 17;
inline constexpr int kMaxSpeculativeTokens = 32;
inline constexpr double kMaxTuningSeconds = 300;

// In the order of Quantization.
inline constexpr std::array kQuantizationNames{
    "none", "int8", "int4", "fp8", "awq", "gptq", "compressed-tensors", "mxfp4", "modelopt", "gguf"};

// In the order of Task.
inline constexpr std::array kTaskNames{"generate", "embed", "classify"};

}  // namespace quire
