// From a brick in shared memory to a warp's registers: its codes as operands of the tensor cores, and the
// factors that their sums are multiplied by. Both are exact.
//
// A kernel is compiled for a Scaling, which shapes its inner loop. All else about a scheme is a branch that
// the whole grid takes alike, once or twice a brick.
#pragma once

#include "kernels/cuda/bricks.h"
#include "kernels/cuda/ptx.cuh"

namespace quire::cuda {

inline constexpr int kLinkInputs = 16;  // Of one mma.sync or wgmma.
inline constexpr int kRowsOfLink = 8;
inline constexpr int kBlockLinks = kBlockWeights / kLinkInputs;

template <int kSubgroupsOfBlock, bool kHasMinimum>
struct Scaling {
  static constexpr int kSubgroups = kSubgroupsOfBlock;
  static constexpr int kSubgroupLinks = kBlockLinks / kSubgroups;
  static constexpr bool kMinimum = kHasMinimum;
};

template <typename Function>
auto with_scaling(const Encoding& encoding, Function function) {
  const bool has_minimum = encoding.offset == Offset::kMinimum;
  if (encoding.subgroup_size == kBlockWeights) {
    return has_minimum ? function(Scaling<1, true>{}) : function(Scaling<1, false>{});
  }
  return has_minimum ? function(Scaling<2, true>{}) : function(Scaling<2, false>{});
}

// The bits 0 to 255 of either 16-bit type count up evenly from zero, so one fma turns a pair of bytes into
// numbers. Float16 has no factor that makes them whole, so an operand is its value over 2^kByteShift.
inline constexpr int kByteShift = 9;

template <typename T>
struct Pairs {
  static constexpr bool kHalf = std::is_same_v<T, __half>;
  static constexpr int kFractionBits = kHalf ? 10 : 7;
  static constexpr int kBias = kHalf ? 15 : 127;
  static constexpr std::uint32_t kBoth = 0x00010001;
  static constexpr std::uint32_t kSigns = 0x80008000;

  static constexpr std::uint32_t power(int exponent) { return kBoth * (kBias + exponent) << kFractionBits; }

  // What makes operands of fields that start at `bit`.
  static constexpr std::uint32_t factor(int bit) {
    return power(kBias - 1 + kFractionBits - kByteShift - bit);
  }

  static constexpr std::uint32_t minus_half_of(int bits) { return kSigns | power(bits - 1 - kByteShift); }
};

// The weights' operands for kBlocks blocks of a brick, from a multiple of that on.
template <typename T, int kBlocks>
class BrickOperands {
 public:
  std::uint32_t links[kBlocks * kBlockLinks][4];

  // The cases are those of kEncodings.
  template <typename S>
  __device__ void unpack(const BrickLayout& layout, const std::byte* brick, int first_block) {
    const Source from{layout, brick, first_block};
    const Code code = layout.encoding.code;
    if constexpr (S::kMinimum && S::kSubgroups == 2) {
      integers<2, Offset::kMinimum>(from);
    } else if constexpr (S::kMinimum) {
      code == Code::kInt4 ? integers<4, Offset::kMinimum>(from) : integers<5, Offset::kMinimum>(from);
    } else if (is_looked_up(code)) {
      look_up(from);
    } else if constexpr (S::kSubgroups == 2) {
      code == Code::kInt6 ? integers<6>(from) : integers<3>(from);
    } else if (layout.encoding.offset == Offset::kZeroPoint) {
      code == Code::kInt4 ? integers<4, Offset::kZeroPoint>(from) : integers<8, Offset::kZeroPoint>(from);
    } else if (code == Code::kInt4) {
      integers<4>(from);
    } else if (code == Code::kE4M3) {
      widen_e4m3(from);
    } else {
      code == Code::kInt8 ? integers<8>(from) : integers<5>(from);
    }
  }

 private:
  using P = Pairs<T>;
  static constexpr int kPairs = 8 * kBlocks;

  struct Source {
    const BrickLayout& layout;
    const std::byte* brick;
    int first_block;
  };

  template <int kBits>
  struct Plane {
    static constexpr int kWords = ceil_div(kPairs * kBits, 16);
    static constexpr int kVector = std::min(vector_words(kBits), kWords);
    Pack<std::uint32_t, kVector> vectors[kWords / kVector];

    __device__ Plane(const std::byte* plane, unsigned first_block) {
      const auto* const first =
          reinterpret_cast<const std::uint32_t*>(plane) + word_index(kBits, lane(), first_block * kBits / 2);
#pragma unroll
      for (int i = 0; i < kWords; i += kVector) {
        vectors[i / kVector] = Pack<std::uint32_t, kVector>::load(first + word_index(kBits, 0, i));
      }
      if (kPairs * kBits < 16) vectors[0].elements[0] >>= first_block % 2 * 8;
    }

    __device__ std::uint32_t word(int index) const {
      return vectors[index / kVector].elements[index % kVector];
    }

    // A pair's two fields, moved to start at `bit` of their halves, among other bits.
    __device__ std::uint32_t moved(int pair, int bit) const {
      const int shift = pair * kBits % 16 - bit;
      return shift >= 0 ? word(pair * kBits / 16) >> shift : word(pair * kBits / 16) << -shift;
    }

    static constexpr std::uint32_t mask(int bit) { return P::kBoth * ((1 << kBits) - 1) << bit; }
  };

  static __device__ int lane() { return threadIdx.x % kWarpThreads; }

  // In the order of field_bit().
  __device__ std::uint32_t& pair_at(int pair) {
    return links[pair / 8 * kBlockLinks + pair % 4 / 2][pair % 2 * 2 + pair / 4 % 2];
  }

  template <int kBits, Offset kOffset = Offset::kCentred>
  __device__ void integers(const Source& from) {
    constexpr int kLow = low_bits(kBits);
    constexpr int kHigh = std::max(kBits - kLow, 1);
    const Plane<kLow> low(from.brick, from.first_block);
    const Plane<kHigh> high(from.brick + (kBits > kLow ? plane_bytes(kLow) : 0), from.first_block);
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      // A field that lies whole in its byte stays where it is.
      const int bit = kBits > kLow ? 0 : pair * kLow % 8;
      std::uint32_t fields = low.moved(pair, bit) & low.mask(bit);
      if constexpr (kBits > kLow) fields = mask_and_flip(high.moved(pair, kLow), high.mask(kLow), fields);
      std::uint32_t addend = kOffset == Offset::kCentred ? P::minus_half_of(kBits) : 0;
      if constexpr (kOffset == Offset::kZeroPoint) {
        const int index = from.layout.scale_index(lane() / 4, from.first_block + pair / 8);
        const auto zeros = *reinterpret_cast<const std::uint16_t*>(from.brick + from.layout.offsets + index);
        addend = multiply_add_pair<T>(permute_bytes(zeros, 0, pair / 4 % 2 ? 0x4141 : 0x4040),
                                      P::kSigns | P::factor(0), 0);
      }
      pair_at(pair) = multiply_add_pair<T>(fields, P::factor(bit), addend);
    }
  }

  // prmt looks up 8 bytes. With a selector's top bit set it spreads the byte's top bit instead, which is 0 in
  // every magnitude, so each half of the table gives 0 for the other's codes.
  __device__ void look_up(const Source& from) {
    const Plane<4> plane(from.brick, from.first_block);
    const auto find = [](std::uint64_t table, std::uint32_t selectors) {
      return permute_bytes(static_cast<std::uint32_t>(table), static_cast<std::uint32_t>(table >> 32),
                           selectors);
    };
#pragma unroll
    for (int pair = 0; pair < kPairs; pair += 2) {
      const std::uint32_t codes = plane.word(pair / 4) >> pair % 4 * 8;
      const std::uint32_t bytes =
          0x80808080 + find(from.layout.first_values, codes) - find(from.layout.last_values, codes ^ 0x8888);
      pair_at(pair) =
          multiply_add_pair<T>(permute_bytes(bytes, 0, 0x4140), P::factor(0), P::minus_half_of(8));
      pair_at(pair + 1) =
          multiply_add_pair<T>(permute_bytes(bytes, 0, 0x4342), P::factor(0), P::minus_half_of(8));
    }
  }

  // Each byte is extended by its sign and moved so that the fractions meet. A factor corrects the exponent's
  // bias, for subnormal values too.
  __device__ void widen_e4m3(const Source& from) {
    constexpr int kShift = P::kFractionBits - 3;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const int link_input =
          from.first_block * kBlockWeights + pair / 8 * kBlockWeights + pair % 4 / 2 * kLinkInputs;
      const std::byte* const link = from.brick + e4m3_offset(lane() / 4, link_input) + lane() % 4 * 2;
      const auto bytes =
          *reinterpret_cast<const std::uint16_t*>(link + pair / 4 % 2 * 8 * kBrickInputs + pair % 2 * 8);
      const std::uint32_t bits =
          permute_bytes(bytes, 0, 0x9180) << kShift & (P::kSigns | P::kBoth * 0x7F << kShift);
      pair_at(pair) = multiply_add_pair<T>(bits, P::power(P::kBias - 7), 0);
    }
  }
};

// For one block: [subgroup][output g or g + 8].
template <typename S>
struct BlockFactors {
  float scales[S::kSubgroups][2];  // Of the operands.
  float minimums[S::kSubgroups][2] = {};

  // Four lanes share their outputs, so each works out one of the brick's blocks for them all.
  __device__ void load(const BrickLayout& layout, const std::byte* brick) {
    static_assert(kBrickBlocks == 4);
    const int output = threadIdx.x % kWarpThreads / 4;
    const int block = threadIdx.x % 4;
    const int index = layout.scale_index(output, block);
    const float unit = layout.encoding.code == Code::kE4M3 ? 1 : layout.value_unit * (1 << kByteShift);
    const float2 scale = load_two(layout.scale_type, brick + layout.scales, index);
    const float2 minimum =
        S::kMinimum ? load_two(layout.scale_type, brick + layout.offsets, index) : float2{};
#pragma unroll
    for (int subgroup = 0; subgroup < S::kSubgroups; ++subgroup) {
      const int at = (threadIdx.x % kWarpThreads * S::kSubgroups + subgroup) * 2;  // As subscale_offset().
      float2 subscale{1, 1};
      float2 subminimum{1, 1};
      if constexpr (S::kMinimum && S::kSubgroups == 2) {
        const auto bytes = *reinterpret_cast<const uchar2*>(brick + layout.subscales + at);
        subscale = make_float2(bytes.x % 16, bytes.y % 16);
        subminimum = make_float2(bytes.x >> 4, bytes.y >> 4);
      } else if (layout.encoding.subscale == Subscale::kInt8) {
        subscale = load_two_bytes(brick + layout.subscales + at);
        if constexpr (S::kMinimum) subminimum = load_two_bytes(brick + layout.subminimums + at);
      } else if constexpr (S::kSubgroups == 2) {
        const auto bytes = *reinterpret_cast<const uchar2*>(brick + layout.subscales + at);
        subscale = {__int_as_float(bytes.x << 20) * 0x1p120f,
                    __int_as_float(bytes.y << 20) * 0x1p120f};  // E4M3.
      }
      scales[subgroup][0] = scale.x * subscale.x * unit;
      scales[subgroup][1] = scale.y * subscale.y * unit;
      minimums[subgroup][0] = minimum.x * subminimum.x;
      minimums[subgroup][1] = minimum.y * subminimum.y;
    }
  }

  // From those that the warp has loaded.
  __device__ BlockFactors of_block(int block) const {
    BlockFactors found;
#pragma unroll
    for (int i = 0; i < 2 * S::kSubgroups; ++i) {
      found.scales[i / 2][i % 2] = __shfl_sync(kWholeWarp, scales[i / 2][i % 2], block, 4);
      if (S::kMinimum)
        found.minimums[i / 2][i % 2] = __shfl_sync(kWholeWarp, minimums[i / 2][i % 2], block, 4);
    }
    return found;
  }

  // The two steps of quantized_gemm.h that promote a subgroup, for a result of mma.sync. `in_sums` are of the
  // lane's two rows.
  __device__ void add_scaled(int subgroup, const float (&partial)[4], float (&sums)[4]) const {
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(partial[i], scales[subgroup][i / 2], sums[i]);
  }
  __device__ void add_minimum(int subgroup, float2 in_sums, float (&sums)[4]) const {
    for (int i = 0; i < 4; ++i)
      sums[i] = fmaf(i % 2 ? in_sums.y : in_sums.x, minimums[subgroup][i / 2], sums[i]);
  }

 private:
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
};

// The sums of a subgroup's inputs in the lane's two rows. `in` is a block of 8 rows, from load_matrices.
template <typename T, typename S>
__device__ float2 sum_inputs(const std::uint32_t (&in)[4], int subgroup) {
  constexpr std::uint32_t kOne = Pairs<T>::power(0);
  float sums[4] = {};
#pragma unroll
  for (int link = subgroup; link < subgroup + S::kSubgroupLinks; ++link) {
    multiply_add<T>(sums, {kOne, kOne, kOne, kOne}, in[2 * link], in[2 * link + 1]);
  }
  return {sums[0], sums[1]};
}

}  // namespace quire::cuda
