// The operands of a call of the library, as all its kernels see them: a Source for attention_blocks.cuh.
#pragma once

#include "kernels/cuda/key_tiles.cuh"
#include "kernels/operator.h"

namespace quire::cuda {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// Calls `function` with a value of the device's type for `type`.
template <typename Function>
__device__ void with_float_type(ElementType type, Function function) {
  if (type == ElementType::kFloat32) return function(float{});
  if (type == ElementType::kBFloat16) return function(__nv_bfloat16{});
  function(__half{});
}

// What the mask and ALiBi add to the scores of one query head.
struct RowBias {
  // `score` is scaled already, and the result has log2(e) too. Keys past the row's own must be masked later.
  __device__ float add(float score, int key) const {
    const int seen = min(key, position);
    const float added = mask_at(seen);
    const float bias = fmaf(slope, static_cast<float>(seen - position), fminf(added, op::kMaxBias));
    return added <= op::masked_from(type) ? -INFINITY : fmaf(bias, kLog2E, score);
  }

  // Any type is read as 16-bit halves, with no branch, so that all of a tile's loads can start together.
  __device__ float mask_at(int key) const {
    const bool is_float32 = type == ElementType::kFloat32;
    const std::uint16_t* halves = mask + (is_float32 ? 2 * key : key);
    const std::uint32_t first = mask ? halves[0] : 0;
    const std::uint32_t second = mask && is_float32 ? halves[1] : 0;
    const float widened = __uint_as_float(is_float32 ? second << 16 | first : first << 16);
    return type == ElementType::kFloat16 ? __half2float(__ushort_as_half(first)) : widened;
  }

  const std::uint16_t* mask;  // The row's, or null.
  ElementType type;
  float slope;
  int position;
};

struct OperatorSource {
  static constexpr bool kBeginsAtAnyKey = true;
  static constexpr bool kHasMask = true;
  static constexpr bool kScalesTokens = false;

  constexpr int first_visible(int position) const { return position < window ? 0 : position - window + 1; }

  // The library's slices name their sequence as their first page.
  __device__ const std::int32_t* page_table(int sequence) const { return pages.table(sequence); }

  __device__ const op::Cache& cache(CachePart part) const {
    return part == CachePart::kKeys ? pages.keys : pages.values;
  }

  template <typename Element>
  __device__ CachedRow<Element> row(const std::int32_t* table, unsigned key_in_page, int kv_head,
                                    CachePart part, int key, int /*head_dim*/) const {
    const int entry = key_in_page / pages.block_size;
    const op::Cache& from = cache(part);
    const std::int64_t offset = from.offset(__ldg(table + entry), key - entry * pages.block_size, kv_head);
    return {static_cast<const Element*>(from.data) + offset, from.slot_stride};
  }

  __device__ bool has_bias() const { return mask.data != nullptr || alibi_slopes != nullptr; }

  __device__ RowBias bias_of(const AttentionItem& item, const Query& row) const {
    const std::int64_t first =
        (item.slice.first_row + row.token) * mask.token_stride + row.head * mask.head_stride;
    const auto* halves = static_cast<const std::uint16_t*>(mask.data);
    return {halves ? halves + first * (bytes_of(mask.type) / 2) : nullptr, mask.type,
            alibi_slopes ? alibi_slopes[row.head] : 0, row.position};
  }

  // Scales the scores of the tile at `key`, and adds the bias of the lane's two rows.
  template <int kBlocks>
  __device__ void add_bias(float (&scores)[kBlocks][4], float factor, const AttentionItem& item,
                           const Query (&rows)[2], int key) const {
    const RowBias biases[2] = {bias_of(item, rows[0]), bias_of(item, rows[1])};
    const int lane_key = key + threadIdx.x % 4 * 2;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        scores[block][i] = biases[i / 2].add(scores[block][i] * factor, lane_key + block * 8 + i % 2);
      }
    }
  }

  // On tensor cores the products take an int8 cache's codes. So K's scales go into the query. Its offsets add
  // the same to all of a row's scores, which the softmax does not see.
  template <typename T, int kSteps>
  __device__ void load_scaled_query(const AttentionItem& item, const Query& row, int half,
                                    std::uint32_t (&queries)[kSteps][4]) const {
    const T* elements =
        static_cast<const T*>(query.data) + query.offset(item.slice.first_row + row.token, row.head);
    const float* scales = key_dequantization.scales + row.head / shape.group() * shape.head_dim;
    const float largest = type == ElementType::kFloat16 ? 65504 : overflow_of(type);
    const auto scaled = [&](int column) {
      const int nearest = min(column, shape.head_dim - 1);  // Past the head's end, the codes are zeros.
      return fmaxf(-largest, fminf(static_cast<float>(elements[nearest]) * scales[nearest], largest));
    };
#pragma unroll
    for (int block = 0; block < 2 * kSteps; ++block) {
      const int column = block * 8 + threadIdx.x % 4 * 2;
      queries[block / 2][block % 2 * 2 + half] = round_pair<T>(scaled(column), scaled(column + 1));
    }
  }

  // And V's scales and offsets go into a split's sums, before end_split.
  template <int kColumns>
  __device__ void dequantize(WarpSums<kColumns>& split, int kv_head, int first_column) const {
    const float totals[2] = {sum_of_row(split.normalizers[0].total), sum_of_row(split.normalizers[1].total)};
#pragma unroll
    for (int block = 0; block < kColumns / 8; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = first_column + block * 8 + threadIdx.x % 4 * 2 + i % 2;
        const int channel = kv_head * shape.head_dim + min(column, shape.head_dim - 1);
        float& sum = split.values[block][i];
        sum = fmaf(offset_of(value_dequantization, channel), totals[i / 2], sum * kInt8Unit) *
              value_dequantization.scales[channel];
      }
    }
  }

  static __device__ float offset_of(const op::Dequantization& dequantization, int channel) {
    return dequantization.offsets ? static_cast<float>(dequantization.offsets[channel]) : 0;
  }

  AttentionShape shape;  // Without page_tokens: see pages.block_size.
  ElementType type = ElementType::kFloat32;
  float scale = 0;  // With log2(e).
  op::HeadRows query;
  op::Pages pages;  // Dense attention has no tables, and its keys and values are the slots of one block.
  int window = op::kMaxContext;
  Splits splits = Splits(op::kMaxContext);
  bool int8_cache = false;
  op::Dequantization key_dequantization;
  op::Dequantization value_dequantization;
  op::Mask mask;
  const float* alibi_slopes = nullptr;
  void* out = nullptr;
  float* partials = nullptr;
};

template <typename T>
__device__ const T* query_head(const OperatorSource& source, int row, int head) {
  return static_cast<const T*>(source.query.data) + source.query.offset(row, head);
}

template <typename T>
__device__ T* out_head(const OperatorSource& source, std::int64_t row, int head) {
  return static_cast<T*>(source.out) + row * source.shape.out_columns() + head * source.shape.head_dim;
}

// A caller's mask may make every score of a row huge, and that row still has an answer.
__device__ inline float inverse_total_of(const OperatorSource& /*source*/, int /*head*/,
                                         const Normalizer& normalizer) {
  return normalizer.inverse_total();
}

}  // namespace quire::cuda
