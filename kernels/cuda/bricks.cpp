#include "kernels/cuda/bricks.h"

#include <cstring>
#include <vector>

namespace quire::cuda {
namespace {

using Codes = std::array<std::uint8_t, kBlockWeights>;

// A field's place is that of its block's first, plus that of the same field in the brick's first block. So
// the unrolled loop has only constants, and builds each word in a register.
template <int kBits, bool kLookedUp = false>
void pack_fields(const Codes& codes, int skipped_bits, int output, int block, std::byte* plane) {
  std::array<std::uint32_t, 4 * vector_words(kBits)> words{};
#pragma GCC unroll 32
  for (int i = 0; i < kBlockWeights; ++i) {
    const int bit = field_bit(kBits, kLookedUp, 0, i);
    words[bit / 32] |= (codes[i] >> skipped_bits & ((1U << kBits) - 1)) << bit % 32;
  }
  const int first = field_bit(kBits, kLookedUp, output, block * kBlockWeights);
  for (int i = 0; i < std::ssize(words); ++i) {
    if (i % vector_words(kBits) >= ceil_div(kBits, 4)) continue;
    std::uint32_t word = 0;
    std::byte* const at = plane + (first / 32 + i) * sizeof word;
    std::memcpy(&word, at, sizeof word);
    word |= words[i] << first % 32;
    std::memcpy(at, &word, sizeof word);
  }
}

void pack_codes(Code code, const Codes& codes, int output, int block, std::byte* brick) {
  if (code == Code::kE4M3) {
    for (const int i : {0, 16})
      std::memcpy(brick + e4m3_offset(output, block * kBlockWeights + i), &codes[i], 16);
    return;
  }
  if (is_looked_up(code)) return pack_fields<4, true>(codes, 0, output, block, brick);
  constexpr std::array kPackers{pack_fields<1>, pack_fields<2>, pack_fields<4>, pack_fields<8>};
  for (int done = 0; done < bits_of(code);) {
    const int bits = low_bits(bits_of(code) - done);
    kPackers[std::countr_zero<unsigned>(bits)](codes, done, output, block, brick + plane_bytes(done));
    done += bits;
  }
}

void pack_factors(const BrickLayout& layout, const QuantizedBlock& from, int output, int block,
                  std::byte* brick) {
  const auto& [code, offset, subscale, subgroup_size] = layout.encoding;
  if (block % (1 << layout.group_shift) == 0) {
    const int index = layout.scale_index(output, block);
    store_element(layout.scale_type, brick + layout.scales, index, from.scale);
    if (offset == Offset::kMinimum)
      store_element(layout.scale_type, brick + layout.offsets, index, from.offset);
    if (offset == Offset::kZeroPoint)
      brick[layout.offsets + index] = std::byte(static_cast<int>(from.offset));
  }
  if (subscale == Subscale::kNone) return;
  for (int subgroup = 0; subgroup < kBlockWeights / subgroup_size; ++subgroup) {
    const int at = layout.subscale_offset(output, block, subgroup);
    brick[layout.subscales + at] = std::byte(from.subscales[subgroup]);
    const auto subminimum = std::byte(from.subminimums[subgroup]);
    if (subscale == Subscale::kUint4) {
      brick[layout.subscales + at] |= subminimum << 4;
    } else if (offset == Offset::kMinimum) {
      brick[layout.subminimums + at] = subminimum;
    }
  }
}

// Whether the weight has that output.
bool read_output(std::span<const QuantizedMatrix* const> parts, bool gated, int output,
                 std::span<QuantizedBlock> blocks) {
  int row = gated ? output / 2 : output;
  for (const QuantizedMatrix* part : gated ? parts.subspan(output % 2, 1) : parts) {
    if (row < part->rows()) {
      part->read(row, blocks);
      return true;
    }
    row -= part->rows();
  }
  return false;
}

}  // namespace

void pack_panel(const BrickLayout& layout, std::span<const QuantizedMatrix* const> parts, bool gated,
                int panel, std::byte* to) {
  std::vector<QuantizedBlock> blocks(parts.front()->row_blocks());
  std::fill_n(to, panel_bytes(layout, parts.front()->columns()), std::byte{0});
  for (int output = 0; output < kPanelOutputs; ++output) {
    if (!read_output(parts, gated, panel * kPanelOutputs + output, blocks)) continue;
    for (int block = 0; block < std::ssize(blocks); ++block) {
      std::byte* const brick = to + block / kBrickBlocks * layout.bytes;
      pack_codes(layout.encoding.code, blocks[block].codes, output, block % kBrickBlocks, brick);
      pack_factors(layout, blocks[block], output, block % kBrickBlocks, brick);
    }
  }
}

}  // namespace quire::cuda
