// A GEMM's task, and its loop in floats: a block of rows times a few strips, a block of depth at a time.
#if defined(QUIRE_CPU_PRODUCT_TASK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_PRODUCT_TASK_INL_H
#undef QUIRE_CPU_PRODUCT_TASK_INL_H
#else
#define QUIRE_CPU_PRODUCT_TASK_INL_H
#endif

#include "kernels/cpu/product.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

// A task has at least one gate and its up.
inline constexpr int kTaskStrips = std::max(2, tile_strips(kTileRows, PackedMatrix::kStripMultiple));
inline constexpr int kTaskColumns = kTaskStrips * kStripColumns;
inline constexpr int kBlockDepth = 1536;  // Its weights then fit the L2 cache beside its rows.

// One row does little but read, and a Zen 3 reads a tenth faster when prefetches run only this far ahead of
// the loads, rather than a whole task. It is 0 where that has not been found.
inline constexpr int kOneRowNearBytes = HWY_TARGET == HWY_AVX2 ? 512 : 0;

// Where a task's weights begin, and those that its thread will probably want next.
struct TaskStrips {
  const std::byte* own;
  const std::byte* next;
};

// A task's strips over one block of depth.
template <typename T>
struct Block {
  Stream<T> first;  // The other strips follow at `strip_elements`.
  std::ptrdiff_t strip_elements;
  int depth;
  std::ptrdiff_t ahead_step;
  bool one_line;  // See Tile::accumulate.
  bool resumes;   // An earlier block has left its sums.
};

template <int Rows, typename Row, typename T>
HWY_NOINLINE void multiply_tile(const Row* in, int stride, int rows, const Block<T>& block, float* sums) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tile<Rows - 1>(in, stride, rows, block, sums);
  }
  constexpr int kStrips = tile_strips(Rows, kTaskStrips);
  for (int strip = 0; strip < kTaskStrips; strip += kStrips) {
    Stream<T> streams[kStrips];
    HWY_UNROLL(4)
    for (int i = 0; i < kStrips; ++i) {
      const std::ptrdiff_t offset = (strip + i) * block.strip_elements;
      streams[i] = {block.first.strip + offset, block.first.ahead + offset};
    }
    Tile<Rows, kStrips> tile;
    if (block.resumes) tile.load_from(sums + strip * kStripColumns, kTaskColumns);
    tile.accumulate(in, stride, streams, block.depth, block.ahead_step, block.one_line);
    tile.store_to(sums + strip * kStripColumns, kTaskColumns);
  }
}

// The results of many rows have left the L2 cache since they were last written.
HWY_INLINE void prefetch_results(const Rows& out, bool gated) {
  for (int row = 0; row < out.count; ++row) {
    for (int column = 0; column < kTaskColumns / (gated ? 2 : 1); column += kStripColumns)
      prefetch_far(out[row] + column);
  }
}

// sums [rows][kTaskColumns] = in * the task's strips. `out` is where the caller will write them.
template <typename T, typename Row>
void multiply(const Row* in, int stride, int rows, const PackedMatrix& matrix, const TaskStrips& task,
              float* sums, const Rows& out) {
  const auto* strips = reinterpret_cast<const T*>(task.own);
  const auto* next_task = reinterpret_cast<const T*>(task.next);
  const int tiles = ceil_div(rows, kTileRows);
  const int block_depth = round_up(ceil_div(matrix.depth(), ceil_div(matrix.depth(), kBlockDepth)), 2);
  // Each tile prefetches its share of the next block, so memory is busy for as long as the adders are. A few
  // tiles take a part of every strip, and many a part of one.
  constexpr int kStrips = tile_strips(kTileRows, kTaskStrips);
  const bool one_line = tiles >= std::max<int>(4, kStrips * sizeof(T) / 2);
  const int ways = one_line ? kStrips : 1;
  const int parts = tiles / ways;
  constexpr int kNearElements = kOneRowNearBytes / sizeof(T);
  for (int k = 0; k < matrix.depth(); k += block_depth) {
    const int end = std::min(k + block_depth, matrix.depth());
    const T* ahead = end < matrix.depth() ? strips + end * kStripColumns : next_task;
    Block<T> block{.first = {strips + k * kStripColumns},
                   .strip_elements = matrix.depth() * kStripColumns,
                   .depth = end - k,
                   .ahead_step = ceil_div(2 * kStripColumns, parts),
                   .one_line = one_line,
                   .resumes = k > 0};
    for (int tile = 0; tile < tiles; ++tile) {
      const int row = cut(rows, tiles, tile);
      const int count = cut(rows, tiles, tile + 1) - row;
      if (one_line && end == matrix.depth()) prefetch_results(out.slice(row, count), matrix.gated);
      block.first.ahead = ahead + tile % ways * block.strip_elements +
                          tile / ways % parts * (block.depth * kStripColumns / parts);
      if (kNearElements > 0 && rows == 1) block.first.ahead = block.first.strip + kNearElements;
      multiply_tile<kTileRows>(in + std::ptrdiff_t{row} * stride + k, stride, count, block,
                               sums + row * kTaskColumns);
    }
  }
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
