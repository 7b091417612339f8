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

constexpr hn::FixedTag<float, 4> kQuad;
using Quad = hn::Vec<decltype(kQuad)>;

// Of the 4 by 4 block whose rows `read` gives.
HWY_INLINE void transpose(const auto& read, const auto& write) {
  const Quad rows[] = {read(0), read(1), read(2), read(3)};
  const Quad even_low = hn::InterleaveLower(kQuad, rows[0], rows[2]);
  const Quad odd_low = hn::InterleaveLower(kQuad, rows[1], rows[3]);
  const Quad even_high = hn::InterleaveUpper(kQuad, rows[0], rows[2]);
  const Quad odd_high = hn::InterleaveUpper(kQuad, rows[1], rows[3]);
  write(0, hn::InterleaveLower(kQuad, even_low, odd_low));
  write(1, hn::InterleaveUpper(kQuad, even_low, odd_low));
  write(2, hn::InterleaveLower(kQuad, even_high, odd_high));
  write(3, hn::InterleaveUpper(kQuad, even_high, odd_high));
}

// A head has a line or two in each row, and rows are too far apart for the hardware to foresee. So a task
// fetches those of the next head, which is its thread's next task.
HWY_INLINE void prefetch_head(const float* head, int size) {
  for (int i = 0; i < size; i += kStripColumns) prefetch_far(head + i);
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

  // A row's padding, or its keys, may follow a head's last channels. Those go to rows that no product reads.
  const Quad scale = hn::Set(kQuad, std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(size)));
  for (int lane = 0; lane < Vectors * kLanes; lane += 4) {
    const float* rows[4];
    for (int j = 0; j < 4; ++j) {
      const int row = task.first_query + std::min(lane + j, task.queries - 1);
      rows[j] = qkv[row] + column;
      prefetch_head(rows[j] + size, size);
      prefetch_head(out[row] + column, size);
    }
    for (int i = 0; i < size; i += 4) {
      transpose([&](int j) HWY_ATTR { return hn::Mul(hn::LoadU(kQuad, rows[j] + i), scale); },
                [&](int j, Quad four)
                    HWY_ATTR { hn::Store(four, kQuad, queries + (i + j) * kQueryLanes + lane); });
    }
  }

  RunningSoftmax softmax[Vectors];
  for (RunningSoftmax& one : softmax) one = {splat(-kInfinity), hn::Zero(kFloats)};
  for (int first = 0; first < task.keys; first += kBlockKeys) {
    const int keys = std::min(kBlockKeys, task.keys - first);
    const float* key = qkv[task.first_key + first] + shape.columns() + column;
    multiply_lanes<Vectors>({key, keys, qkv.stride, size, 1}, queries, nullptr, scores);
    for (int i = 0; i < Vectors; ++i) {
      for (int row = i; task.first_query == task.first_key && row < keys; row += Vectors) {
        prefetch_head(key + row * qkv.stride + size, size);
        prefetch_head(key + row * qkv.stride + size + shape.columns(), size);
      }
      store(softmax[i].add(scores + i * kLanes, keys), kept + i * kLanes);
    }
    multiply_lanes<Vectors>({key + shape.columns(), size, 1, keys, qkv.stride}, scores,
                            first > 0 ? kept : nullptr, sums);
  }

  for (int i = 0; i < Vectors; ++i) store(hn::Div(splat(1), softmax[i].total), kept + i * kLanes);
  for (int lane = 0; lane < task.queries; lane += 4) {
    const Quad factors = hn::Load(kQuad, kept + lane);
    for (int i = 0; i < size; i += 4) {
      transpose(
          [&](int j)
              HWY_ATTR { return hn::Mul(hn::Load(kQuad, sums + (i + j) * kQueryLanes + lane), factors); },
          [&](int j, Quad four) HWY_ATTR {
            if (lane + j < task.queries)
              hn::StoreN(four, kQuad, out[task.first_query + lane + j] + column + i, size - i);
          });
    }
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
