#include "kernels/cuda/bricks.h"
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/quantized_embedding.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;

// One weight of a brick.
struct BrickWeight {
  const BrickLayout& layout;
  const std::uint8_t* brick;
  int output;
  int input;

  __device__ float weight() const {
    const Encoding& encoding = layout.encoding;
    const int at =
        layout.subscale_offset(output, input / kBlockWeights, input % kBlockWeights / encoding.subgroup_size);
    float subscale = 1;
    float subminimum = 1;
    if (encoding.subscale == Subscale::kE4M3) subscale = e4m3_value(brick[layout.subscales + at]);
    if (encoding.subscale == Subscale::kUint4) {
      subscale = brick[layout.subscales + at] % 16;
      subminimum = brick[layout.subscales + at] >> 4;
    }
    if (encoding.subscale == Subscale::kInt8) {
      subscale = static_cast<std::int8_t>(brick[layout.subscales + at]);
      if (encoding.offset == Offset::kMinimum)
        subminimum = static_cast<std::int8_t>(brick[layout.subminimums + at]);
    }
    const float minimum = encoding.offset == Offset::kMinimum ? of_group(layout.offsets) * subminimum : 0;
    return of_group(layout.scales) * subscale * value() + minimum;
  }

  __device__ int group_index() const { return layout.scale_index(output, input / kBlockWeights); }

  __device__ float of_group(int array) const {
    if (layout.scale_type == ElementType::kFloat32)
      return reinterpret_cast<const float*>(brick + array)[group_index()];
    if (layout.scale_type == ElementType::kFloat16)
      return reinterpret_cast<const __half*>(brick + array)[group_index()];
    return reinterpret_cast<const __nv_bfloat16*>(brick + array)[group_index()];
  }

  __device__ int field(int skipped_bits, int bits) const {
    const int bit = field_bit(bits, is_looked_up(layout.encoding.code), output, input);
    return brick[plane_bytes(skipped_bits) + bit / 8] >> bit % 8 & ((1 << bits) - 1);
  }

  __device__ float value() const {
    const Encoding& encoding = layout.encoding;
    if (encoding.code == Code::kE4M3) return e4m3_value(brick[e4m3_offset(output, input)]);
    const int bits = layout.scales / plane_bytes(1);
    const int low = low_bits(bits);
    const int code = field(0, low) | (bits > low ? field(low, bits - low) << low : 0);
    if (is_looked_up(encoding.code)) {
      constexpr ValueTable kE2M1(Code::kE2M1);
      constexpr ValueTable kNonlinear(Code::kNonlinear4);
      const ValueTable table = encoding.code == Code::kE2M1 ? kE2M1 : kNonlinear;
      const float magnitude = (code < 8 ? table.first : table.last) >> code % 8 * 8 & 0xFF;
      return table.unit * (code < 8 ? magnitude : -magnitude);
    }
    if (encoding.offset == Offset::kZeroPoint) return code - brick[layout.offsets + group_index()];
    return encoding.offset == Offset::kCentred ? code - (1 << (bits - 1)) : code;
  }
};

// One thread for each element, in a grid of (token, the row's elements).
__global__ void unpack_rows(const BrickLayout layout, const std::uint8_t* table, const std::int32_t* tokens,
                            int columns, float* out) {
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= padded(columns)) return;
  const int token = tokens[blockIdx.x];
  float element = 0;
  if (token >= 0 && column < columns) {
    const std::uint8_t* const brick = table +
                                      std::int64_t{token / kPanelOutputs} * panel_bytes(layout, columns) +
                                      column / kBrickInputs * layout.bytes;
    element = BrickWeight{layout, brick, token % kPanelOutputs, column % kBrickInputs}.weight();
  }
  out[std::int64_t{blockIdx.x} * padded(columns) + column] = element;
}

}  // namespace

cudaError_t embed_quantized(const Scheme& scheme, const void* table, std::span<const std::int32_t> tokens,
                            int columns, float* out, cudaStream_t stream) {
  return launch(unpack_rows, {dim3(tokens.size(), ceil_div(columns, kThreads)), kThreads, stream},
                BrickLayout(scheme), static_cast<const std::uint8_t*>(table), tokens.data(), columns, out);
}

}  // namespace quire::cuda
