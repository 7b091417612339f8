// Quantized weights for the kernels' tests.
#pragma once

#include <optional>
#include <ostream>
#include <vector>

#include "kernels/cuda/bricks.h"
#include "kernels/cuda/sizes.h"
#include "kernels/reference/random_quantized.h"
#include "kernels/reference/widen.h"

namespace quire {

inline void PrintTo(const Scheme& scheme, std::ostream* out) { *out << text_of(scheme); }

}  // namespace quire

namespace quire::cuda {

inline constexpr std::optional<Scheme> kPlain;
inline constexpr Scheme kQ4K{{Code::kInt4, Offset::kMinimum, Subscale::kInt8}, 256, ElementType::kFloat16};
inline constexpr Scheme kAwq{{Code::kInt4, Offset::kZeroPoint}, 128, ElementType::kFloat16};
inline constexpr Scheme kLargestScheme{{Code::kInt8, Offset::kZeroPoint}, 32, ElementType::kFloat32};

// Each encoding once. Every `variant` gives it another group size and type of scale.
inline std::vector<Scheme> schemes_of_each_encoding(int variant) {
  constexpr int kGroups[] = {32, 256, 64, kWholeRow, 96};
  std::vector<Scheme> schemes;
  for (const Encoding& encoding : kEncodings) {
    schemes.push_back({encoding, kGroups[variant % 5], static_cast<ElementType>(variant % 3)});
    ++variant;
  }
  return schemes;
}

// Random weights of up to about `size`: one part, or gate and up.
struct RandomBricks {
  RandomBricks(const Scheme& scheme, int parts, int outputs, int inputs, int seed, float size) {
    std::vector<const QuantizedMatrix*> matrices;
    for (int part = 0; part < parts; ++part) {
      owners.push_back(reference::random_quantized(scheme, outputs, inputs, 2 * seed + part, size));
      matrices.push_back(owners.back().get());
    }
    const BrickLayout layout(scheme);
    const int panels = ceil_div(parts * padded(outputs), kPanelOutputs);
    bytes.resize(panels * panel_bytes(layout, inputs), std::byte{0xFF});
    for (int panel = 0; panel < panels; ++panel) {
      pack_panel(layout, matrices, parts == 2, panel, &bytes[panel * panel_bytes(layout, inputs)]);
    }
  }

  // [part][output][input]: exactly, or as they are widened to a type.
  std::vector<float> values(std::optional<ElementType> type = {}) const {
    std::vector<float> all;
    for (const auto& part : owners) {
      const std::vector<float> weights = type ? reference::widen(*part, *type) : part->dequantized();
      all.insert(all.end(), weights.begin(), weights.end());
    }
    return all;
  }

  std::vector<std::shared_ptr<const QuantizedMatrix>> owners;
  std::vector<std::byte> bytes;
};

}  // namespace quire::cuda
