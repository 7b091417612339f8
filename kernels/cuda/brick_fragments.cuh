// From a brick in shared memory to a warp's registers: its weights as operands of the tensor cores, with the
// bits of reference::widen. One fma makes a pair of codes their exact values, and a second scales them.
#pragma once

#include "kernels/cuda/bricks.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/value_shift.h"

namespace quire::cuda {

inline constexpr int kLinkInputs = 16;  // Of one mma.sync or wgmma.
inline constexpr int kRowsOfLink = 8;
inline constexpr int kBlockLinks = kBlockWeights / kLinkInputs;

template <int kIndex>
struct KnownEncoding {
  static constexpr Code kCode = kEncodings[kIndex].code;
  static constexpr Offset kOffset = kEncodings[kIndex].offset;
  static constexpr Subscale kSubscale = kEncodings[kIndex].subscale;
  static constexpr int kSubgroups = kBlockWeights / kEncodings[kIndex].subgroup_size;  // Of a block.
};

// Calls `function` with the layout's KnownEncoding. So one kernel holds a loop for each, and the whole grid
// takes the same.
template <int kFirst = 0, int kEnd = kEncodings.size(), typename Function>
__device__ __forceinline__ void with_encoding(const BrickLayout& layout, Function function) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  if constexpr (kFirst + 1 == kEnd) {
    function(KnownEncoding<kFirst>{});
  } else if (layout.encoding_index < kMiddle) {
    with_encoding<kFirst, kMiddle>(layout, function);
  } else {
    with_encoding<kMiddle, kEnd>(layout, function);
  }
}

// The bits 0 to 255 of either 16-bit type count up evenly from zero, so one fma turns a pair of bytes into
// numbers. Float16 has no factor that makes them whole, so they are values over 2^kValueShift.
template <typename T>
struct Pairs {
  static constexpr bool kHalf = std::is_same_v<T, __half>;
  static constexpr int kFractionBits = kHalf ? 10 : 7;
  static constexpr int kBias = kHalf ? 15 : 127;
  static constexpr std::uint32_t kBoth = 0x00010001;
  static constexpr std::uint32_t kSigns = 0x80008000;

  static constexpr std::uint32_t power(int exponent) { return kBoth * (kBias + exponent) << kFractionBits; }

  // What makes values of fields that start at `bit`.
  static constexpr std::uint32_t factor(int bit) {
    return power(kBias - 1 + kFractionBits - kValueShift - bit);
  }

  static constexpr std::uint32_t minus_half_of(int bits) { return kSigns | power(bits - 1 - kValueShift); }
};

// A plane of kBits in the lane's kPairs pairs of codes.
template <int kBits, int kPairs>
class Plane {
 public:
  __device__ Plane(const std::byte* plane, unsigned first_block) {
    const auto* const first = reinterpret_cast<const std::uint32_t*>(plane) +
                              word_index(kBits, threadIdx.x % kWarpThreads, first_block * kBits / 2);
#pragma unroll
    for (int i = 0; i < kWords; i += kVector) {
      vectors_[i / kVector] = Pack<std::uint32_t, kVector>::load(first + word_index(kBits, 0, i));
    }
    if (kPairs * kBits < 16) vectors_[0].elements[0] >>= first_block % 2 * 8;
  }

  __device__ std::uint32_t word(int index) const {
    return vectors_[index / kVector].elements[index % kVector];
  }

  // A pair's two fields, moved to start at `bit` of their halves, among other bits.
  __device__ std::uint32_t moved(int pair, int bit) const {
    const int shift = pair * kBits % 16 - bit;
    return shift >= 0 ? word(pair * kBits / 16) >> shift : word(pair * kBits / 16) << -shift;
  }

  static constexpr std::uint32_t mask(int bit) { return 0x00010001U * ((1 << kBits) - 1) << bit; }

 private:
  static constexpr int kWords = ceil_div(kPairs * kBits, 16);
  static constexpr int kVector = std::min(vector_words(kBits), kWords);

  Pack<std::uint32_t, kVector> vectors_[kWords / kVector];
};

// A warp calls each function as a whole.
template <typename T, typename E>
class Brick {
 public:
  // Four lanes share their outputs, so each works out the factors of one block for them all.
  __device__ Brick(const BrickLayout& layout, const std::byte* bytes) : bytes_(bytes) {
    static_assert(kBrickBlocks == 4);
    const int index = layout.scale_index(lane() / 4, lane() % 4);
    const float2 scale = load_two(layout.scale_type, bytes + layout.scales, index);
    const float2 minimum = kMinimum ? load_two(layout.scale_type, bytes + layout.offsets, index) : float2{};
#pragma unroll
    for (int subgroup = 0; subgroup < E::kSubgroups; ++subgroup) {
      const int at = (lane() * E::kSubgroups + subgroup) * 2;  // As subscale_offset().
      float2 subscale{1, 1};
      float2 subminimum{1, 1};
      if constexpr (E::kSubscale == Subscale::kInt8) {
        subscale = load_two_bytes(bytes + layout.subscales + at);
        if constexpr (kMinimum) subminimum = load_two_bytes(bytes + layout.subminimums + at);
      } else if constexpr (E::kSubscale == Subscale::kUint4) {
        const auto two = *reinterpret_cast<const uchar2*>(bytes + layout.subscales + at);
        subscale = make_float2(two.x % 16, two.y % 16);
        subminimum = make_float2(two.x >> 4, two.y >> 4);
      } else if constexpr (E::kSubscale == Subscale::kE4M3) {
        const auto two = *reinterpret_cast<const uchar2*>(bytes + layout.subscales + at);
        subscale = {__int_as_float(two.x << 20) * 0x1p120f, __int_as_float(two.y << 20) * 0x1p120f};
      }
      constexpr float kUnit = 1 << kValueShift;
      scales_[subgroup] = round_pair<T>(scale.x * subscale.x * kUnit, scale.y * subscale.y * kUnit);
      if constexpr (kMinimum) {
        offsets_[subgroup] = round_pair<T>(minimum.x * subminimum.x, minimum.y * subminimum.y);
      } else if constexpr (E::kOffset == Offset::kZeroPoint) {
        const auto zeros = *reinterpret_cast<const std::uint16_t*>(bytes + layout.offsets + index);
        offsets_[subgroup] =
            multiply_add_pair<T>(permute_bytes(zeros, 0, 0x4140), P::kSigns | P::factor(0), 0);
      }
    }
  }

  // The operands of some blocks, from a multiple of their number on.
  template <int kLinks>
  __device__ void unpack(int first_block, std::uint32_t (&links)[kLinks][4]) const {
    constexpr int kPairs = 4 * kLinks;
    std::uint32_t values[kPairs];  // In the order of field_bit().
    if constexpr (is_looked_up(E::kCode)) {
      look_up(first_block, values);
    } else if constexpr (E::kCode == Code::kE4M3) {
      widen_e4m3(first_block, values);
    } else {
      integers(first_block, values);
    }
#pragma unroll
    for (int link = 0; link < kLinks; link += kBlockLinks / E::kSubgroups) {
      const int block = link / kBlockLinks;
      const std::uint32_t scales = of_block(scales_[link % E::kSubgroups], first_block + block);
      const std::uint32_t minimums =
          kMinimum ? of_block(offsets_[link % E::kSubgroups], first_block + block) : 0;
#pragma unroll
      for (int i = 0; i < 4 * kBlockLinks / E::kSubgroups; ++i) {
        const int output = i % 2;
        links[link + i / 4][i % 4] =
            multiply_add_pair<T>(values[block * 8 + output * 4 + link % kBlockLinks * 2 + i / 2],
                                 repeat_half(scales, output), kMinimum ? repeat_half(minimums, output) : 0);
      }
    }
  }

 private:
  using P = Pairs<T>;
  static constexpr bool kMinimum = E::kOffset == Offset::kMinimum;

  static __device__ unsigned lane() { return threadIdx.x % kWarpThreads; }

  static __device__ std::uint32_t of_block(std::uint32_t factors, int block) {
    return __shfl_sync(kWholeWarp, factors, block, kBrickBlocks);
  }

  static __device__ float2 load_two(ElementType type, const std::byte* array, int index) {
    if (type == ElementType::kFloat32) return *reinterpret_cast<const float2*>(array + index * 4);
    const auto bits = *reinterpret_cast<const std::uint32_t*>(array + index * 2);
    if (type == ElementType::kBFloat16)
      return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xFFFF0000)};
    return {__half2float(__ushort_as_half(bits & 0xFFFF)), __half2float(__ushort_as_half(bits >> 16))};
  }

  static __device__ float2 load_two_bytes(const std::byte* at) {
    const auto bytes = *reinterpret_cast<const char2*>(at);
    return make_float2(bytes.x, bytes.y);
  }

  template <int kPairs>
  __device__ void integers(int first_block, std::uint32_t (&values)[kPairs]) const {
    constexpr int kBits = bits_of(E::kCode);
    constexpr int kLow = low_bits(kBits);
    const Plane<kLow, kPairs> low(bytes_, first_block);
    const Plane<std::max(kBits - kLow, 1), kPairs> high(bytes_ + (kBits > kLow ? plane_bytes(kLow) : 0),
                                                        first_block);
    std::uint32_t addends = E::kOffset == Offset::kCentred ? P::minus_half_of(kBits) : 0;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      // A field that lies whole in its byte stays where it is.
      const int bit = kBits > kLow ? 0 : pair * kLow % 8;
      std::uint32_t fields = low.moved(pair, bit) & low.mask(bit);
      if constexpr (kBits > kLow) fields = mask_and_flip(high.moved(pair, kLow), high.mask(kLow), fields);
      constexpr bool kZeroPoint = E::kOffset == Offset::kZeroPoint;
      if (kZeroPoint && pair % 8 == 0) addends = of_block(offsets_[0], first_block + pair / 8);
      values[pair] = multiply_add_pair<T>(fields, P::factor(bit),
                                          kZeroPoint ? repeat_half(addends, pair / 4 % 2) : addends);
    }
  }

  // prmt looks up 8 bytes. With a selector's top bit set it spreads the byte's top bit instead, which is 0 in
  // every magnitude, so each half of the table gives 0 for the other's codes.
  template <int kPairs>
  __device__ void look_up(int first_block, std::uint32_t (&values)[kPairs]) const {
    constexpr ValueTable kTable(E::kCode);
    constexpr int kHalvings = kTable.unit == 0.5f ? 1 : 0;
    constexpr std::uint32_t kSign = kTable.unit < 0 ? P::kSigns : 0;
    const Plane<4, kPairs> plane(bytes_, first_block);
    // threadIdx.y is 0. It keeps half of a table in a register, where ptxas would move it there for every
    // use.
    const auto find = [](std::uint64_t table, std::uint32_t selectors) {
      return permute_bytes(static_cast<std::uint32_t>(table) + threadIdx.y,
                           static_cast<std::uint32_t>(table >> 32), selectors);
    };
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const std::uint32_t codes = plane.word(pair / 4) >> (pair & 2) * 8;
      const std::uint32_t bytes = 0x80808080 + find(kTable.first, codes) - find(kTable.last, codes ^ 0x8888);
      values[pair] =
          multiply_add_pair<T>(permute_bytes(bytes, 0, pair % 2 ? 0x4342 : 0x4140),
                               kSign ^ P::factor(kHalvings), kSign ^ P::minus_half_of(8 - kHalvings));
    }
  }

  // Each byte is extended by its sign and moved so that the fractions meet. A factor corrects the exponent's
  // bias, for subnormal values too.
  template <int kPairs>
  __device__ void widen_e4m3(int first_block, std::uint32_t (&values)[kPairs]) const {
    constexpr int kShift = P::kFractionBits - 3;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const int link_input = (first_block + pair / 8) * kBlockWeights + pair % 4 / 2 * kLinkInputs;
      const std::byte* const link = bytes_ + e4m3_offset(lane() / 4, link_input) + lane() % 4 * 2;
      const auto bytes =
          *reinterpret_cast<const std::uint16_t*>(link + pair / 4 % 2 * 8 * kBrickInputs + pair % 2 * 8);
      const std::uint32_t bits =
          permute_bytes(bytes, 0, 0x9180) << kShift & (P::kSigns | P::kBoth * 0x7F << kShift);
      values[pair] = multiply_add_pair<T>(bits, P::power(P::kBias - 7 - kValueShift), 0);
    }
  }

  const std::byte* bytes_;
  // For each subgroup of the lane's block, a pair for outputs g and g + 8. An offset is a minimum, or minus a
  // zero point.
  std::uint32_t scales_[E::kSubgroups];
  std::uint32_t offsets_[E::kSubgroups] = {};
};

}  // namespace quire::cuda
