#include "kernels/cpu/quantized_strip.h"

#include <cstring>

namespace quire::cpu {
namespace {

using Quads = std::array<std::uint32_t, kBlockQuads>;

constexpr std::uint32_t mask_of(const CodeField& field) { return ((1U << field.bits) - 1) * 0x01010101; }

// `block` points at the column's first byte.
template <int Bits>
void pack_quads(const QuantizedBlock& from, std::byte* block) {
  const auto quads = std::bit_cast<Quads>(from.codes);
  std::uint32_t words[Bits] = {};
#pragma GCC unroll 8
  for (int quad = 0; quad < kBlockQuads; ++quad) {
    const CodeField low = low_field(Bits, quad);
    const CodeField high = high_field(Bits, quad);
    words[low.line] |= (quads[quad] & mask_of(low)) << low.shift;
    if (high.bits > 0) words[high.line] |= (quads[quad] >> low.bits & mask_of(high)) << high.shift;
  }
  for (int line = 0; line < Bits; ++line) std::memcpy(block + line * kLineBytes, &words[line], kQuad);
}

void pack_codes(Code code, const QuantizedBlock& from, int column, std::byte* block) {
  if (code == Code::kE4M3) {
    for (int i = 0; i < kBlockWeights; ++i) block[i * kStripColumns + column] = std::byte{from.codes[i]};
    return;
  }
  constexpr std::array kByBits{pack_quads<2>, pack_quads<3>, pack_quads<4>, pack_quads<5>,
                               pack_quads<6>, pack_quads<8>, pack_quads<8>};
  kByBits[bits_of(code) - 2](from, block + column * kQuad);
}

void unpack_codes(Code code, const std::byte* block, int column, QuantizedBlock& to) {
  if (code == Code::kE4M3) {
    for (int i = 0; i < kBlockWeights; ++i) {
      to.codes[i] = std::to_integer<std::uint8_t>(block[i * kStripColumns + column]);
    }
    return;
  }
  const auto read = [&](const CodeField& field) {
    std::uint32_t word = 0;
    if (field.bits > 0) std::memcpy(&word, block + field.line * kLineBytes + column * kQuad, kQuad);
    return word >> field.shift & mask_of(field);
  };
  Quads quads{};
  for (int quad = 0; quad < kBlockQuads; ++quad) {
    const CodeField low = low_field(bits_of(code), quad);
    quads[quad] = read(low) | read(high_field(bits_of(code), quad)) << low.bits;
  }
  to.codes = std::bit_cast<decltype(to.codes)>(quads);
}

}  // namespace

QuantizedStrip::QuantizedStrip(const Scheme& of, int inputs)
    : scheme(of),
      encoding_index(static_cast<int>(std::ranges::find(kEncodings, of.encoding) - kEncodings.begin())),
      blocks(ceil_div(inputs, kBlockWeights)),
      group_blocks(of.group_size / kBlockWeights) {
  const auto& [code, offset, subscale, subgroup_size] = scheme.encoding;
  const int groups = ceil_div(blocks, group_blocks) * kStripColumns;
  const int subgroups =
      subscale == Subscale::kNone ? 0 : blocks * kBlockWeights / subgroup_size * kStripColumns;
  const int scale_bytes = bytes_of(scheme.scale_type);
  offsets = groups * scale_bytes;
  subscales = offsets + groups * (offset == Offset::kMinimum ? scale_bytes : offset == Offset::kZeroPoint);
  subminimums = subscales + subgroups;
  const bool has_subminimums = offset == Offset::kMinimum && subscale == Subscale::kInt8;
  codes = round_up(subminimums + (has_subminimums ? subgroups : 0), kLineBytes);
  bytes = codes + blocks * bits_of(code) * kLineBytes;
}

void QuantizedStrip::pack(std::span<const QuantizedBlock> row, int column, std::byte* strip) const {
  const auto& [code, offset, subscale, subgroup_size] = scheme.encoding;
  for (int block = 0, at = column; block < blocks; block += group_blocks, at += kStripColumns) {
    store_element(scheme.scale_type, strip, at, row[block].scale);
    if (offset == Offset::kMinimum) store_element(scheme.scale_type, strip + offsets, at, row[block].offset);
    if (offset == Offset::kZeroPoint) strip[offsets + at] = std::byte(static_cast<int>(row[block].offset));
  }
  const int subgroups = subscale == Subscale::kNone ? 0 : kBlockWeights / subgroup_size;
  for (int block = 0, at = column; block < blocks; ++block) {
    pack_codes(code, row[block], column, strip + codes + block * bits_of(code) * kLineBytes);
    for (int i = 0; i < subgroups; ++i, at += kStripColumns) {
      const auto subminimum = std::byte(row[block].subminimums[i]);
      strip[subscales + at] = std::byte(row[block].subscales[i]);
      if (subscale == Subscale::kUint4) {
        strip[subscales + at] |= subminimum << 4;
      } else if (offset == Offset::kMinimum) {
        strip[subminimums + at] = subminimum;
      }
    }
  }
}

QuantizedBlock QuantizedStrip::unpack(const std::byte* strip, int column, int block) const {
  const auto& [code, offset, subscale, subgroup_size] = scheme.encoding;
  const int in_groups = block / group_blocks * kStripColumns + column;
  QuantizedBlock to{.scale = load_element(scheme.scale_type, strip, in_groups)};
  if (offset == Offset::kMinimum) to.offset = load_element(scheme.scale_type, strip + offsets, in_groups);
  if (offset == Offset::kZeroPoint) to.offset = std::to_integer<std::uint8_t>(strip[offsets + in_groups]);
  unpack_codes(code, strip + codes + block * bits_of(code) * kLineBytes, column, to);
  const int subgroups = subscale == Subscale::kNone ? 0 : kBlockWeights / subgroup_size;
  for (int i = 0; i < subgroups; ++i) {
    const int at = (block * subgroups + i) * kStripColumns + column;
    to.subscales[i] = std::to_integer<std::int8_t>(strip[subscales + at]);
    if (subscale == Subscale::kUint4) {
      to.subminimums[i] = std::to_integer<std::int8_t>(strip[subscales + at] >> 4);
      to.subscales[i] &= 15;
    } else if (offset == Offset::kMinimum) {
      to.subminimums[i] = std::to_integer<std::int8_t>(strip[subminimums + at]);
    }
  }
  return to;
}

}  // namespace quire::cpu
