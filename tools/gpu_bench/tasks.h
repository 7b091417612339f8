// What gpu_bench can measure. A task prints each result as soon as it has it, so that a later failure
// loses nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/scheme.h"
#include "model/spec.h"
#include "quire/engine.h"

namespace quire::bench {

inline constexpr ElementType kType = ElementType::kBFloat16;  // Of all that is measured.

// A step in which each sequence brings the last `tokens` of its `context` tokens.
struct Step {
  std::string name;  // SEQUENCESxTOKENSxCONTEXT.
  int sequences = 0;
  int tokens = 0;
  int context = 0;

  int rows() const { return sequences * tokens; }
};

struct Setup {
  EngineOptions engine;
  ModelSpec model;
  int rounds = 0;
  std::int64_t rotation_bytes = 0;  // Inputs are rotated among copies of this much in all, to defeat L2.
  std::vector<Step> steps;
  std::optional<Scheme>
      stored;  // If given, the layer's GEMMs in time_gemms have random weights of this scheme.

  const LayerSpec& layer() const { return model.layers.front(); }  // It stands for all.
  int copies_of(std::int64_t bytes) const;
};

// Prints "result STEP NAME VALUE".
void report(std::string_view step, std::string_view name, double value);

// Quire's kernels in bfloat16, through the Backend. The values are seconds for one call.
void time_attention(const Setup& setup);    // "attention", with RoPE and the append.
void time_gated_delta(const Setup& setup);  // "delta": its three kernels, with a save for each sequence.
// The tuned GEMMs "qkv", "out", "gate_up", "down", and "head" with sampling. Steps must have no cached
// tokens.
void time_gemms(const Setup& setup);

// The seconds of a whole step: "plain" without slots for adapters, "idle" with eight that no row names, and
// "adapted" with an adapter of rank 16 on every matrix in each.
void time_adapters(const Setup& setup);

// The yardsticks.
void time_cublas(const Setup& setup);             // The GEMMs of time_gemms, and nothing fused to them.
void time_unfused_attention(const Setup& setup);  // "attention", on K and V that are not paged.

// Answers one prompt of a step's context, amid its other sequences, whose prompts have up to its tokens.
// Prints a "digest" of that answer's tokens and logprobs, which must depend on the context alone.
void digest_answers(const Setup& setup);

// Embeds the same inputs in one request. Prints a "digest" of that one embedding, and as "embed" the median
// seconds of the request.
void time_embeddings(const Setup& setup);

}  // namespace quire::bench
