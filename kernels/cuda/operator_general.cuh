// The library's kernel for what tensor cores do not serve: any type, head size, alignment and scale. All its
// arithmetic is FP32. It takes the recipe's items, splits and merge. A tile has a softmax of its own, and is
// merged into its split as a split is into the row.
#pragma once

#include "kernels/cuda/operator_source.cuh"

namespace quire::cuda {

// A block takes kNarrowRows rows. Q, K and V pass through shared memory in squares, as floats. A lane has two
// keys of a square for the scores and two columns for the values, each for its warp's four rows.
class GeneralBlock {
  static constexpr int kSide = 2 * kWarpThreads;
  static constexpr int kWarpRows = 4;
  static constexpr int kTileKeys = kSplitKeys;

  struct Shared {
    float square[kSide][kSide + 4];  // With the padding, eight lanes read 16 bytes each from all banks.
    float queries[kNarrowRows][kSide];
    float weights[kNarrowRows][kTileKeys];  // Scores, and then probabilities.
    std::int64_t offsets[2][kTileKeys];     // Of the tile's keys in the two caches.
  };

 public:
  static constexpr int kThreads = kNarrowRows / kWarpRows * kWarpThreads;
  static constexpr int kMaxColumns = 512;  // For sm86's 99 KB. Blocks share a wider head's outputs.

  // The rows' sums over a split follow Shared.
  static constexpr int sum_columns(int head_dim) {
    return std::min(round_up(head_dim, kSide), int{kMaxColumns});
  }
  static constexpr int shared_bytes(int head_dim) {
    return sizeof(Shared) + kNarrowRows * sum_columns(head_dim) * sizeof(float);
  }

  __device__ GeneralBlock(const OperatorSource& source, const AttentionItem& item)
      : source_(source), item_(item), shared_(*block_memory<Shared>(0)) {}

  __device__ void run() {
    for (int row = 0; row < kWarpRows; ++row) {
      for (int column = first_column_; column < end_column_; column += kSide) {
        Pack<float, 2>{}.store(sums(row, column));
      }
    }
    RowSums rows[kWarpRows];
    Normalizer split[kWarpRows];
    for (int begin = item_.begin_key; begin < item_.end_key;) {
      const int end = min(item_.end_key, (begin / kTileKeys + 1) * kTileKeys);
      const Tile tile{begin / kTileKeys * kTileKeys, begin % kTileKeys, (end - 1) % kTileKeys + 1};
      find_keys(tile);
      score(tile);
      const Merger merges[kWarpRows] = {{split[0], weigh(tile, 0)},
                                        {split[1], weigh(tile, 1)},
                                        {split[2], weigh(tile, 2)},
                                        {split[3], weigh(tile, 3)}};
      add_values(tile, merges);
      begin = end;
      if (end < item_.end_key && !source_.splits.is_edge(end)) continue;
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) end_split(row, split[row], rows[row], end == item_.end_key);
    }
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) store(row, rows[row].normalizer);
  }

 private:
  // A lane's share of a row's sums over the splits that have ended.
  struct RowSums {
    Normalizer normalizer;
    Pack<float, 2> values[kMaxColumns / kSide] = {};
  };

  // The item has the tile's keys from `begin` up to `end`, counted from `first_key`.
  struct Tile {
    __device__ int first_square() const { return begin / kSide * kSide; }
    __device__ bool has(int key) const { return key >= begin && key < end; }

    int first_key;
    int begin;
    int end;
  };

  __device__ int head_dim() const { return source_.shape.head_dim; }
  __device__ bool has_row(int row) const {
    return item_.begin_packed_row + warp_row_ + row < item_.end_packed_row;
  }
  __device__ Query query(int row) const {
    return {source_.shape, item_, kv_head_, item_.begin_packed_row + warp_row_ + row};
  }

  // The lane's two of the columns from `column` on.
  __device__ float* sums(int row, int column) const {
    return block_memory<float>(sizeof(Shared)) + (warp_row_ + row) * sum_columns(head_dim()) + column -
           first_column_ + 2 * lane_;
  }

  __device__ void find_keys(const Tile& tile) const {
    const op::Pages& pages = source_.pages;
    __syncthreads();
    for (int key = tile.begin + threadIdx.x; key < tile.end; key += kThreads) {
      const int entry = (tile.first_key + key) / pages.block_size;
      const int slot = (tile.first_key + key) % pages.block_size;
      const int block = pages.tables ? pages.table(item_.slice.first_page)[entry] : 0;
      shared_.offsets[0][key] = pages.keys.offset(block, slot, kv_head_);
      shared_.offsets[1][key] = pages.values.offset(block, slot, kv_head_);
    }
  }

  // Neighbouring threads read neighbouring columns. What is outside the item or the head is finite, and
  // unread.
  __device__ void load_square(CachePart part, const Tile& tile, int first_key, int first_column) const {
    const int column = first_column + threadIdx.x % kSide;
    const bool has_column = column < head_dim();
    const auto copy = [&]<typename Element>(Element, float offset, float scale) {
      const Element* elements = static_cast<const Element*>(source_.cache(part).data) + column;
      const std::int64_t* offsets = shared_.offsets[static_cast<int>(part)] + first_key;
      constexpr int kStep = kThreads / kSide;
      constexpr int kBatch = 16;  // Loads that a thread has on their way.
#pragma unroll 1
      for (int first = threadIdx.x / kSide; first < kSide; first += kBatch * kStep) {
        Element loaded[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int key = first + i * kStep;
          loaded[i] = has_column && tile.has(first_key + key) ? elements[offsets[key]] : Element{};
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          shared_.square[first + i * kStep][threadIdx.x % kSide] =
              (static_cast<float>(loaded[i]) + offset) * scale;
        }
      }
    };
    __syncthreads();
    if (source_.int8_cache) {
      const auto& coding =
          part == CachePart::kKeys ? source_.key_dequantization : source_.value_dequantization;
      const int channel = kv_head_ * head_dim() + min(column, head_dim() - 1);
      copy(std::int8_t{}, OperatorSource::offset_of(coding, channel),
           has_column ? coding.scales[channel] : 0);
    } else {
      with_float_type(source_.type, [&](auto type) { copy(type, 0, 1); });
    }
    __syncthreads();
  }

  __device__ void load_queries(int first_column) const {
    __syncwarp();
    with_float_type(source_.type, [&]<typename T>(T) {
#pragma unroll 1
      for (int row = 0; row < kWarpRows; ++row) {
        const Query which = query(row);
        const T* elements = query_head<T>(source_, item_.slice.first_row + which.token, which.head);
        for (int column = lane_; column < kSide; column += kWarpThreads) {
          shared_.queries[warp_row_ + row][column] =
              first_column + column < head_dim() ? static_cast<float>(elements[first_column + column]) : 0;
        }
      }
    });
  }

  __device__ void score(const Tile& tile) const {
    for (int first_column = 0; first_column < head_dim(); first_column += kSide) {
      load_queries(first_column);
      for (int key = tile.first_square(); key < tile.end; key += kSide) {
        load_square(CachePart::kKeys, tile, key, first_column);
        if (!has_row(0)) continue;
        float scores[kWarpRows][2] = {};
#pragma unroll 4
        for (int column = 0; column < min(kSide, head_dim() - first_column); column += 4) {
          const Pack<float, 4> keys[2] = {
              Pack<float, 4>::load(&shared_.square[lane_][column]),
              Pack<float, 4>::load(&shared_.square[lane_ + kWarpThreads][column])};
          for (int row = 0; row < kWarpRows; ++row) {
            const auto queries = Pack<float, 4>::load(&shared_.queries[warp_row_ + row][column]);
            for (int i = 0; i < 8; ++i)
              scores[row][i % 2] = fmaf(queries[i / 2], keys[i % 2][i / 2], scores[row][i % 2]);
          }
        }
        for (int i = 0; i < 2 * kWarpRows; ++i) {
          float& total = shared_.weights[warp_row_ + i / 2][key + i % 2 * kWarpThreads + lane_];
          total = (first_column > 0 ? total : 0) + scores[i / 2][i % 2];
        }
      }
    }
  }

  // Turns a row's scores into probabilities.
  __device__ Normalizer weigh(const Tile& tile, int row) const {
    if (!has_row(0)) return {};
    const Query which = query(row);
    const bool is_causal = source_.pages.tables != nullptr;
    const Tile seen{tile.first_key, max(tile.begin, source_.first_visible(which.position) - tile.first_key),
                    is_causal ? min(tile.end, which.position + 1 - tile.first_key) : tile.end};
    const RowBias bias = source_.bias_of(item_, which);
    float* weights = shared_.weights[warp_row_ + row];
    const int end = round_up(tile.end, kSide);
    Normalizer normalizer;
#pragma unroll 2
    for (int key = tile.first_square() + lane_; key < end; key += kWarpThreads) {
      const float score = bias.add(weights[key] * source_.scale, tile.first_key + key);
      weights[key] = seen.has(key) ? score : -INFINITY;
      normalizer.largest = fmaxf(normalizer.largest, weights[key]);
    }
    normalizer.largest = largest_in_warp(normalizer.largest);
#pragma unroll 2
    for (int key = tile.first_square() + lane_; key < end; key += kWarpThreads) {
      weights[key] = power_of_two(weights[key] - normalizer.largest);
      normalizer.total += weights[key];
    }
    normalizer.total = sum_warp(normalizer.total);
    return normalizer;
  }

  __device__ void add_values(const Tile& tile, const Merger (&merges)[kWarpRows]) const {
    for (int column = first_column_; column < end_column_; column += kSide) {
      float added[kWarpRows][2] = {};
      for (int first_key = tile.first_square(); first_key < tile.end; first_key += kSide) {
        load_square(CachePart::kValues, tile, first_key, column);
        if (!has_row(0)) continue;
#pragma unroll 4
        for (int key = 0; key < min(kSide, tile.end - first_key); key += 4) {
          Pack<float, 2> values[4];
          for (int i = 0; i < 4; ++i) values[i] = Pack<float, 2>::load(&shared_.square[key + i][2 * lane_]);
          for (int row = 0; row < kWarpRows; ++row) {
            const auto weights = Pack<float, 4>::load(&shared_.weights[warp_row_ + row][first_key + key]);
            for (int i = 0; i < 8; ++i)
              added[row][i % 2] = fmaf(weights[i / 2], values[i / 2][i % 2], added[row][i % 2]);
          }
        }
      }
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        const auto before = Pack<float, 2>::load(sums(row, column));
        Pack<float, 2>{merges[row](before[0], added[row][0]), merges[row](before[1], added[row][1])}.store(
            sums(row, column));
      }
    }
  }

  // Empties the split's sums. After the last split they are the whole row's instead, for store().
  __device__ void end_split(int row, Normalizer& split, RowSums& ended, bool is_last) const {
    const Merger merge(ended.normalizer, split);
    split = {};
#pragma unroll
    for (int square = 0; square < kMaxColumns / kSide; ++square) {
      const int column = first_column_ + square * kSide;
      if (column >= end_column_) continue;
      const auto added = Pack<float, 2>::load(sums(row, column));
      Pack<float, 2>& values = ended.values[square];
      values = {merge(values[0], added[0]), merge(values[1], added[1])};
      (is_last ? values : Pack<float, 2>{}).store(sums(row, column));
    }
  }

  __device__ void store(int row, const Normalizer& normalizer) const {
    if (!has_row(row)) return;
    const Query which = query(row);
    const float* row_sums = sums(row, 0) - 2 * lane_;
    __syncwarp();
    if (item_.first_partial != AttentionItem::kNoPartial) {
      float* partial = partial_head(source_, item_.first_partial + which.token, which.head);
      for (int column = lane_; column < head_dim(); column += kWarpThreads)
        partial[column] = row_sums[column];
      if (lane_ < 2) partial[head_dim() + lane_] = lane_ == 0 ? normalizer.largest : normalizer.total;
      return;
    }
    with_float_type(source_.type, [&]<typename T>(T) {
      T* out = out_head<T>(source_, item_.slice.first_row + which.token, which.head);
#pragma unroll 1
      for (int column = first_column_ + lane_; column < end_column_; column += kWarpThreads) {
        out[column] = finish_one<T>(row_sums[column], normalizer.inverse_total());
      }
    });
  }

  const OperatorSource& source_;
  const AttentionItem& item_;
  Shared& shared_;
  int kv_head_ = blockIdx.y;
  int lane_ = threadIdx.x % kWarpThreads;
  int warp_row_ = threadIdx.x / kWarpThreads * kWarpRows;
  int first_column_ = blockIdx.z * kMaxColumns;
  int end_column_ = min(first_column_ + kMaxColumns, head_dim());
};

}  // namespace quire::cuda
