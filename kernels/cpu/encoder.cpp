// Attention runs transposed: each query has a lane. So the softmax has no horizontal sum and no mask, and
// keys and values are broadcast from where they lie, with nothing to pack.
//
//   scores [key][query]   = keys [key][channel] * queries [channel][query]
//   sums [channel][query] += transpose(values [key][channel]) * exp(scores [key][query])
#include "kernels/cpu/encoder.h"

#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/encoder.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBroadcasts = 4;  // The rows of a register tile.
constexpr int kQueryVectors = kSumRegisters / 6;
constexpr int kQueryLanes = kQueryVectors * kLanes;

// Their scores stay in the L1 cache, beside the queries and the sums.
constexpr int kBlockKeys = 48;

// Element [row][step] is at row * row_stride + step * step_stride.
struct Strided {
  const float* data;
  int rows;
  std::ptrdiff_t row_stride;
  int steps;
  std::ptrdiff_t step_stride;
};

// out [row][query] = left * right [step][query], plus out * kept [query] if that is given. The last tile
// repeats the last row into the rows after it.
template <int Vectors>
HWY_INLINE void multiply_lanes(const Strided& left, const float* right, const float* kept, float* out) {
  for (int first = 0; first < left.rows; first += kBroadcasts, out += kBroadcasts * kQueryLanes) {
    const float* rows[kBroadcasts];
    Floats sums[kBroadcasts][Vectors];
    HWY_UNROLL(4)
    for (int row = 0; row < kBroadcasts; ++row) {
      rows[row] = left.data + std::min(first + row, left.rows - 1) * left.row_stride;
      HWY_UNROLL(4)
      for (int i = 0; i < Vectors; ++i) {
        sums[row][i] = kept ? hn::Mul(load(out + row * kQueryLanes + i * kLanes), load(kept + i * kLanes))
                            : hn::Zero(kFloats);
      }
    }
    for (int step = 0; step < left.steps; ++step) {
      HWY_UNROLL(4)
      for (int row = 0; row < kBroadcasts; ++row) {
        const Floats element = splat(rows[row][step * left.step_stride]);
        HWY_UNROLL(4)
        for (int i = 0; i < Vectors; ++i) {
          sums[row][i] = multiply_add(element, load(right + step * kQueryLanes + i * kLanes), sums[row][i]);
        }
      }
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kBroadcasts * Vectors; ++i) {
      store(sums[i / Vectors][i % Vectors], out + i / Vectors * kQueryLanes + i % Vectors * kLanes);
    }
  }
}

// The softmax so far of a vector of queries.
struct RunningSoftmax {
  Floats largest;
  Floats total;

  // Turns a block's scores into weights, and returns the factor for the sums of the blocks before.
  HWY_INLINE Floats add(float* scores, int keys) {
    Floats most[2] = {largest, largest};
    for (int key = 0; key < keys; key += 2) {  // A row beyond the last repeats it.
      for (int i = 0; i < 2; ++i) most[i] = hn::Max(most[i], load(scores + (key + i) * kQueryLanes));
    }
    const Floats before = std::exchange(largest, hn::Max(most[0], most[1]));
    const Floats kept = exp2_nonpositive(hn::Sub(before, largest));
    total = hn::Mul(total, kept);
    for (int key = 0; key < keys; ++key) {
      const Floats weight = exp2_nonpositive(hn::Sub(load(scores + key * kQueryLanes), largest));
      store(weight, scores + key * kQueryLanes);
      total = hn::Add(total, weight);
    }
    return kept;
  }
};

template <int Vectors>
HWY_NOINLINE void attend_lanes(const EncoderHeads& shape, const Rows& qkv, const Rows& out,
                               const EncoderTask& task) {
  if constexpr (Vectors > 1) {
    if (task.queries <= (Vectors - 1) * kLanes) return attend_lanes<Vectors - 1>(shape, qkv, out, task);
  }
  const int size = shape.head_dim;
  const int column = task.head * size;
  HWY_ALIGN float queries[kMaxEncoderHeadDim * kQueryLanes];
  HWY_ALIGN float sums[kMaxEncoderHeadDim * kQueryLanes];
  HWY_ALIGN float scores[kBlockKeys * kQueryLanes];
  HWY_ALIGN float kept[kQueryLanes];

  const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(size));
  for (int lane = 0; lane < Vectors * kLanes; ++lane) {
    const float* query = qkv[task.first_query + std::min(lane, task.queries - 1)] + column;
    for (int i = 0; i < size; ++i) queries[i * kQueryLanes + lane] = query[i] * scale;
  }

  RunningSoftmax softmax[Vectors];
  for (RunningSoftmax& one : softmax) one = {splat(-kInfinity), hn::Zero(kFloats)};
  for (int first = 0; first < task.keys; first += kBlockKeys) {
    const int keys = std::min(kBlockKeys, task.keys - first);
    const float* key = qkv[task.first_key + first] + shape.columns() + column;
    multiply_lanes<Vectors>({key, keys, qkv.stride, size, 1}, queries, nullptr, scores);
    for (int i = 0; i < Vectors; ++i) store(softmax[i].add(scores + i * kLanes, keys), kept + i * kLanes);
    multiply_lanes<Vectors>({key + shape.columns(), size, 1, keys, qkv.stride}, scores,
                            first > 0 ? kept : nullptr, sums);
  }

  for (int i = 0; i < Vectors; ++i) store(hn::Div(splat(1), softmax[i].total), kept + i * kLanes);
  for (int lane = 0; lane < task.queries; ++lane) {
    float* result = out[task.first_query + lane] + column;
    for (int i = 0; i < size; ++i) result[i] = sums[i * kQueryLanes + lane] * kept[lane];
  }
}

void run_encoder_task(const EncoderHeads& shape, const Rows& qkv, const Rows& out, const EncoderTask& task) {
  for (int done = 0; done < task.queries; done += kQueryLanes) {
    EncoderTask part = task;
    part.first_query += done;
    part.queries = std::min(kQueryLanes, task.queries - done);
    attend_lanes<kQueryVectors>(shape, qkv, out, part);
  }
}

// Adding 0 * sum keeps a NaN, which hn::Max may drop.
void pool_columns(RowPooling pooling, const Rows& in, int columns, float* out) {
  for (int i = 0; i < columns; i += kLanes) {
    Floats sum = hn::Zero(kFloats);
    Floats largest = splat(-kInfinity);
    for (int row = 0; row < in.count; ++row) {
      sum = hn::Add(sum, load(in[row] + i));
      largest = hn::Max(largest, load(in[row] + i));
    }
    store(pooling == RowPooling::kMax ? hn::MulAdd(hn::Zero(kFloats), sum, largest)
                                      : hn::Div(sum, splat(static_cast<float>(in.count))),
          out + i);
  }
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(run_encoder_task);
HWY_EXPORT(pool_columns);

void plan_encoder_attention(std::span<const SequenceSlice> slices, int heads,
                            std::vector<EncoderTask>& tasks) {
  constexpr int kTaskQueries = 64;  // The widest tile of any instruction set.
  tasks.clear();
  for (const SequenceSlice& slice : slices) {
    for (int head = 0; head < heads; ++head) {
      for (int first = 0; first < slice.tokens; first += kTaskQueries) {
        tasks.push_back({slice.first_row, slice.tokens, slice.first_row + first,
                         std::min(kTaskQueries, slice.tokens - first), head});
      }
    }
  }
}

void attend_whole(const EncoderHeads& shape, const Rows& qkv, const Rows& out, const EncoderTask& task) {
  HWY_DYNAMIC_DISPATCH(run_encoder_task)(shape, qkv, out, task);
}

void pool_rows(RowPooling pooling, const Rows& in, int columns, float* out) {
  HWY_DYNAMIC_DISPATCH(pool_columns)(pooling, in, columns, out);
}

}  // namespace quire::cpu
#endif
