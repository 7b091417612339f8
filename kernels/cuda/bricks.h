// How a quantized weight lies on the device: [panel of 16 outputs][run of 128 inputs], each a brick. A gated
// weight's outputs alternate, gate first. A brick is a multiple of 16 bytes, and holds all that its weights
// need, so a group of more than 128 inputs repeats its scale:
//
//   codes                    see field_bit(), or for FP8, e4m3_offset()
//   scales                   [group][line], of the scheme's type
//   minimums or zero points  [group][line], of that type or in bytes
//   subscales, subminimums   see subscale_offset(). A byte of Subscale::kUint4 has the subminimum on top.
//
// In the 16 x 16 operand of mma.sync and wgmma, lane 4 g + t holds outputs g and g + 8, so those are
// neighbouring lines. Memory that is all zero is a weight of zeros.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/quantized_matrix.h"

namespace quire::cuda {

inline constexpr int kPanelOutputs = 16;
inline constexpr int kBrickInputs = 128;
inline constexpr int kBrickBlocks = kBrickInputs / kBlockWeights;
inline constexpr int kBrickLanes = 32;

// A code of 3, 5 or 6 bits lies in two planes: its low bits, and after all of those, its high ones.
constexpr int low_bits(int bits) { return bits >= 4 ? bits / 4 * 4 : std::min(bits, 2); }
constexpr int plane_bytes(int bits) { return kPanelOutputs * kBrickInputs * bits / 8; }

constexpr bool is_looked_up(Code code) { return code == Code::kNonlinear4 || code == Code::kE2M1; }

// A lane has 2 * bits words of a plane, and loads so many of them at once.
constexpr int vector_words(int bits) { return std::min(bits, 4); }

constexpr int word_index(int bits, int lane, int word) {
  const int vector = vector_words(bits);
  return (word / vector * kBrickLanes + lane) * vector + word % vector;
}

// Where a weight's field starts in its plane. A lane's pairs of inputs are in the order [block][output g or
// g + 8][8 inputs]. A pair's fields are 16 bits apart, as they will be in an operand, or if they are looked
// up, side by side, as prmt wants its selectors.
constexpr int field_bit(int bits, bool looked_up, int output, int input) {
  const int lane = output % 8 * 4 + input % 8 / 2;
  const int pair = input / kBlockWeights * 8 + output / 8 * 4 + input % kBlockWeights / 8;
  const int in_half = pair * bits % 16;
  const int in_word = looked_up ? 2 * in_half + input % 2 * bits : in_half + input % 2 * 16;
  return word_index(bits, lane, pair * bits / 16) * 32 + in_word;
}

// FP8 is [output][input] under TMA's 128-byte swizzle, so that tensor cores can also read it as it is.
constexpr int e4m3_offset(int output, int input) { return output * kBrickInputs + (input ^ output % 8 * 16); }

constexpr int line_of(int output) { return output % 8 * 2 + output / 8; }

// Codes 0 to 7 that are looked up stand for `unit` times a byte of `first`, and the others for minus that
// times a byte of `last`.
struct ValueTable {
  constexpr explicit ValueTable(Code code) : unit(code == Code::kE2M1 ? 0.5f : -1.0f) {
    const auto& values = code == Code::kE2M1 ? kDoubledE2M1Values : kNonlinear4Values;
    for (int i = 15; i >= 0; --i) {
      std::uint64_t& half = i < 8 ? first : last;
      half = half << 8 | (values[i] < 0 ? -values[i] : values[i]);
    }
  }

  float unit;
  std::uint64_t first = 0;
  std::uint64_t last = 0;
};

// All that a kernel needs of a scheme. Offsets are from a brick's start.
struct BrickLayout {
  constexpr explicit BrickLayout(const Scheme& scheme)
      : encoding(scheme.encoding),
        encoding_index(static_cast<int>(std::ranges::find(kEncodings, encoding) - kEncodings.begin())),
        scale_type(scheme.scale_type),
        group_shift(std::countr_zero<unsigned>((scheme.group_size | kBrickInputs) / kBlockWeights)),
        scales(plane_bytes(bits_of(encoding.code))) {
    const bool has_minimum = encoding.offset == Offset::kMinimum;
    const int lines = kPanelOutputs * kBrickBlocks >> group_shift;
    const int subgroups = kPanelOutputs * kBrickInputs / encoding.subgroup_size;
    offsets = scales + lines * bytes_of(scale_type);
    subscales =
        offsets + lines * (has_minimum ? bytes_of(scale_type) : encoding.offset == Offset::kZeroPoint);
    subminimums = subscales + (encoding.subscale == Subscale::kNone ? 0 : subgroups);
    bytes = subminimums + (has_minimum && encoding.subscale == Subscale::kInt8 ? subgroups : 0);
  }

  // Among the scales, and among the minimums or zero points.
  constexpr int scale_index(int output, int block) const {
    return (block >> group_shift) * kPanelOutputs + line_of(output);
  }

  // From `subscales` or `subminimums`: [output g][block][subgroup][g or g + 8].
  constexpr int subscale_offset(int output, int block, int subgroup) const {
    const int subgroups = encoding.subgroup_size == kBlockWeights ? 1 : 2;
    return ((output % 8 * kBrickBlocks + block) * subgroups + subgroup) * 2 + output / 8;
  }

  Encoding encoding;
  int encoding_index;  // In kEncodings.
  ElementType scale_type;
  int group_shift;  // A scale serves 2^group_shift blocks.
  int scales;
  int offsets = 0;
  int subscales = 0;
  int subminimums = 0;
  int bytes = 0;
};

// No scheme's brick has more.
inline constexpr int kMostBrickBytes =
    BrickLayout({{Code::kInt8, Offset::kZeroPoint}, kBlockWeights, ElementType::kFloat32}).bytes;

constexpr int panel_bytes(const BrickLayout& layout, int inputs) {
  return ceil_div(inputs, kBrickInputs) * layout.bytes;
}

// Writes all the bytes of one panel of a weight whose `parts` are stacked, or are gate and up. Their groups
// are multiples of the layout's. Outputs that they lack are zeros.
void pack_panel(const BrickLayout& layout, std::span<const QuantizedMatrix* const> parts, bool gated,
                int panel, std::byte* to);

}  // namespace quire::cuda
