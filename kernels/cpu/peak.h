// Loops that do nothing but load one part of a core, to find what the real kernels could reach at best.
// Each result depends on all the work, so that the compiler can drop none of it.
#pragma once

#include <cstdint>
#include <span>

namespace quire::cpu {

struct PeakRun {
  std::int64_t operations = 0;  // A multiply-add counts as two.
  float result = 0;
};

// Independent chains of float32 multiply-adds, and of the instruction set's dot products.
PeakRun run_float_chains(int rounds);
PeakRun run_bfloat16_chains(int rounds);
PeakRun run_int8_chains(int rounds);

// The sum of `words`, read as `streams` equal parts side by side. A part is a multiple of 64 bytes.
std::uint32_t read_streams(std::span<const std::uint32_t> words, int streams);

}  // namespace quire::cpu
