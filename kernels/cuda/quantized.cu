#include "kernels/cuda/bricks.h"
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;

template <typename From>
__device__ void load_group(const void* values, std::int64_t first, int count, float (&weights)[kGroupSize]) {
  const From* from = static_cast<const From*>(values) + first;
#pragma unroll
  for (int i = 0; i < kGroupSize; ++i) weights[i] = i < count ? static_cast<float>(from[i]) : 0;
}

// One thread for each group. Its loads are not coalesced, but L1 serves them faster than PCIe brings the
// rows.
template <WeightFormat kFormat>
__global__ void __launch_bounds__(kThreads) quantize_groups(const RowsToQuantize in, std::byte* weight) {
  const int groups = ceil_div(in.columns, kGroupSize);
  const int index = blockIdx.x * kThreads + threadIdx.x;
  const int row = index / groups;
  const int group = index % groups;
  if (row >= in.rows) return;

  float weights[kGroupSize];
  const std::int64_t first = std::int64_t{row} * in.columns + group * kGroupSize;
  const int count = in.columns - group * kGroupSize;
  if (in.type == ElementType::kFloat32) {
    load_group<float>(in.values, first, count, weights);
  } else if (in.type == ElementType::kBFloat16) {
    load_group<__nv_bfloat16>(in.values, first, count, weights);
  } else {
    load_group<__half>(in.values, first, count, weights);
  }
  const QuantizedGroup quantized = quantize_group<kFormat>(weights);

  using Codes = Pack<std::uint32_t, code_bytes(kFormat) / 4>;
  Codes codes{};
#pragma unroll
  for (int i = 0; i < kGroupSize; ++i) {
    const int bit = code_bit(kFormat, i);
    codes.elements[bit / 32] |= (quantized.codes[i] & ((1U << bits_of(kFormat)) - 1)) << bit % 32;
  }
  const GroupPlace place = group_place(kFormat, in.columns, in.first_output + row * in.output_step, group);
  codes.store(reinterpret_cast<std::uint32_t*>(weight + place.codes));
  *reinterpret_cast<__nv_bfloat16*>(weight + place.scale) = static_cast<__nv_bfloat16>(quantized.scale);
}

// One thread for each element, in a grid of (token, the row's elements).
__global__ void unpack_rows(WeightFormat format, const std::byte* table, const std::int32_t* tokens,
                            int stride, float* out) {
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= stride) return;
  float& element = out[std::int64_t{blockIdx.x} * stride + column];
  const int token = tokens[blockIdx.x];
  if (token < 0) {
    element = 0;
    return;
  }
  const GroupPlace place = group_place(format, stride, token, column / kGroupSize);
  const int bit = code_bit(format, column % kGroupSize);
  const std::uint32_t word = reinterpret_cast<const std::uint32_t*>(table + place.codes)[bit / 32];
  const int spare_bits = 32 - bits_of(format);
  const int code = static_cast<int>(word << (spare_bits - bit % 32)) >> spare_bits;
  const float scale = *reinterpret_cast<const __nv_bfloat16*>(table + place.scale);
  element = static_cast<float>(code) * scale;
}

}  // namespace

cudaError_t quantize_rows(const RowsToQuantize& in, WeightFormat format, void* weight, cudaStream_t stream) {
  const dim3 grid(ceil_div(in.rows * ceil_div(in.columns, kGroupSize), kThreads));
  return launch(format == WeightFormat::kInt8 ? quantize_groups<WeightFormat::kInt8>
                                              : quantize_groups<WeightFormat::kInt4>,
                {grid, kThreads, stream}, in, static_cast<std::byte*>(weight));
}

cudaError_t embed_quantized(WeightFormat format, const void* table, std::span<const std::int32_t> tokens,
                            int columns, float* out, cudaStream_t stream) {
  return launch(unpack_rows, {dim3(tokens.size(), ceil_div(columns, kThreads)), kThreads, stream}, format,
                static_cast<const std::byte*>(table), tokens.data(), padded(columns), out);
}

}  // namespace quire::cuda
