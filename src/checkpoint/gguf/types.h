// The types of GGUF's tensors, and how their blocks are unpacked.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "checkpoint/tensor.h"

namespace quire {

// A row is a whole number of runs, which llama.cpp calls blocks or super-blocks.
struct GgufType {
  std::uint32_t number;
  const char* name;
  int run_weights;
  int run_bytes;
  ElementType scale_type;  // Or a plain type's own.

  // Neither is set for a plain type.
  std::optional<Encoding> encoding;
  void (*decode)(const std::uint8_t* run, QuantizedBlock* blocks) = nullptr;
  int scale_at = 0;  // The byte of a run at which its scale is. A minimum comes right after it.

  std::optional<Scheme> scheme() const {
    return encoding ? std::optional(Scheme{*encoding, run_weights, scale_type}) : std::nullopt;
  }
  std::uint64_t bytes_for(std::uint64_t weights) const { return weights / run_weights * run_bytes; }

  // Minimums count too.
  bool has_finite_scales(std::span<const std::byte> runs) const;

  // Reads the bytes in place.
  Tensor view(std::shared_ptr<const std::byte> bytes, int rows, int columns) const;
};

// Fails with "WHERE is in IQ3_S, but only ..." for a type that Quire does not read.
const GgufType& gguf_type(std::uint32_t number, const std::string& where);

}  // namespace quire
