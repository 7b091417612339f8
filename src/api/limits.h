// The API's own limits. Those of the sampling values, n and the context are the engine's.
#pragma once

#include <cstddef>
#include <cstdint>

namespace quire::api {

inline constexpr std::size_t kMaxPrompts = 4096;
inline constexpr std::size_t kMaxMessages = 16384;
inline constexpr std::size_t kMaxTools = 1024;
inline constexpr std::size_t kMaxToolNameBytes = 256;
inline constexpr std::size_t kMaxStops = 256;
inline constexpr std::size_t kMaxStopBytes = 1024;
inline constexpr std::size_t kMaxStopTokenIds = 1024;
inline constexpr std::size_t kMaxCacheSaltBytes = 1024;
inline constexpr std::size_t kMaxTokenizeTokens = 1 << 22;  // Also to detokenize and to count.
inline constexpr std::size_t kMaxFreeValues = 1 << 20;

inline constexpr std::size_t kMaxTokensOfChoices = 1 << 25;  // 128 choices of a prompt of 262,144 tokens.
inline constexpr std::size_t kMaxBiasesOfChoices = 1 << 22;
inline constexpr std::size_t kMaxReplyTextBytes = 128 << 20;
inline constexpr std::size_t kMaxReplyLogprobs = 1 << 22;  // A token's own, and those of the likeliest.

// XGrammar's time to compile grows with the square of a grammar's rules.
inline constexpr std::size_t kMaxShapeBytes = 1 << 20;    // With all tools, and without annotations.
inline constexpr std::size_t kMaxGrammarBytes = 1 << 16;  // Of one regex, grammar, enum or choice.
inline constexpr int kMaxSubschemas = 4096;
inline constexpr std::int64_t kMaxCompileBytes = std::int64_t{1} << 30;  // Resident in a GrammarWorker.

}  // namespace quire::api
