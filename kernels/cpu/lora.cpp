// Two hand-offs to the pool: shrink (low = A in), and expand (out += B low) with the activation.
#include "kernels/cpu/lora.h"

#include <algorithm>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lora.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

// The columns that a task expands. A tile's sums and B's strips of rank 16 then stay in a 32 KiB L1 cache.
constexpr int kExpandColumns = 384;

// What memory delivers to one core while it answers a request, twice over.
constexpr int kAheadBytes = 4096;

// Neighbouring strips of a matrix, of which `depth` steps count.
struct Strips {
  const std::byte* first;
  std::size_t bytes;  // Of each.
  int count;
  int depth;
  std::size_t ahead_bytes;
};

template <typename T, int Rows = kTileRows>
HWY_NOINLINE void multiply_rows(const float* const* in, int rows, const Strips& strips, float* sums,
                                int stride) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_rows<T, Rows - 1>(in, rows, strips, sums, stride);
  }
  const float* own[Rows];
  std::copy_n(in, Rows, own);
  const auto [first, bytes, count, depth, ahead_bytes] = strips;
  for (int index = 0; index < count; ++index) {
    const std::byte* strip = first + index * bytes;
    const Stream<T> stream[] = {
        {reinterpret_cast<const T*>(strip), reinterpret_cast<const T*>(strip + ahead_bytes)}};
    Tile<Rows, 1> tile;
    tile.accumulate(own, stream, depth);
    tile.store_to(sums + index * kStripColumns, stride);
  }
}

// sums [rows][stride] = at most kTileRows rows, wherever they lie, times the strips.
void multiply_strips(ElementType type, const float* const* in, int rows, const Strips& strips, float* sums,
                     int stride) {
  if (type == ElementType::kBFloat16) return multiply_rows<bfloat16_t>(in, rows, strips, sums, stride);
  if (type == ElementType::kFloat16) return multiply_rows<float16_t>(in, rows, strips, sums, stride);
  multiply_rows<float>(in, rows, strips, sums, stride);
}

int rank_of(const Lora& lora, std::int32_t slot, int part) {
  return slot == kNoAdapter ? 0 : static_cast<int>(lora.ranks[slot * lora.part_columns.size() + part]);
}

// Its rows are in the plan's order.
float* low_of(const Lora& lora, int place, int part) {
  return lora.low + std::ptrdiff_t{place} * lora.a.outputs + part * lora.b.inputs;
}

// Cuts a block into nearly equal tiles.
template <typename Body>
void for_each_tile(const LoraPlan::Block& block, const Body& body) {
  const int tiles = ceil_div(block.rows, kTileRows);
  for (int tile = 0; tile < tiles; ++tile) {
    const int first = block.rows * tile / tiles;
    body(LoraPlan::Block{block.slot, block.first + first, block.rows * (tile + 1) / tiles - first});
  }
}

void shrink(const Lora& lora, const LoraPlan& plan, const LoraPlan::Block& block, int part, int strip) {
  if (strip * kStripColumns >= rank_of(lora, block.slot, part)) return;
  const PackedMatrix a = lora.a.expert(block.slot);
  const Strips strips{a.strip(part * lora.b.inputs / kStripColumns + strip), a.strip_bytes(), 1, a.depth(),
                      kAheadBytes};
  for_each_tile(block, [&](const LoraPlan::Block& tile) {
    const float* in[kTileRows];
    for (int row = 0; row < tile.rows; ++row) in[row] = lora.in[plan.order[tile.first + row]];
    multiply_strips(a.type, in, tile.rows, strips, low_of(lora, tile.first, part) + strip * kStripColumns,
                    a.outputs);
  });
}

// It touches no column beyond `count`, which may be another task's.
void add_columns(float* out, const float* sums, int count) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) store(hn::Add(load(out + i), load(sums + i)), out + i);
  for (; i < count; ++i) out[i] += sums[i];
}

// Parts need not begin where strips do, so a strip may be multiplied for each of two, and partly dropped.
void expand_columns(const Lora& lora, const LoraPlan& plan, const LoraPlan::Block& tile, int first_column,
                    int end_column) {
  constexpr int kStride = kExpandColumns + kStripColumns;
  HWY_ALIGN float sums[kTileRows * kStride];
  for (int part = 0, start = 0; start < end_column; start += lora.part_columns[part++]) {
    const int first = std::max(start, first_column);
    const int end = std::min(start + lora.part_columns[part], end_column);
    const int rank = rank_of(lora, tile.slot, part);
    if (first >= end || rank == 0) continue;
    const PackedMatrix b = lora.b.expert(tile.slot);
    const int strip = first / kStripColumns;
    const int strips_ahead = ceil_div(kAheadBytes, rank * kStripColumns * bytes_of(b.type));
    const float* low[kTileRows];
    for (int row = 0; row < tile.rows; ++row) low[row] = low_of(lora, tile.first + row, part);
    multiply_strips(b.type, low, tile.rows,
                    {b.strip(strip), b.strip_bytes(), ceil_div(end, kStripColumns) - strip, round_up(rank, 2),
                     strips_ahead * b.strip_bytes()},
                    sums, kStride);
    for (int row = 0; row < tile.rows; ++row) {
      add_columns(lora.out[plan.order[tile.first + row]] + first,
                  sums + row * kStride + first % kStripColumns, end - first);
    }
  }
}

void write_activation(const Activation activation, const float* gate, const float* up, int count,
                      float* gated) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(activate(activation, load(gate + i), load(up + i)), gated + i);
  if (i == count) return;
  store(activate(activation, hn::LoadN(kFloats, gate + i, count - i), hn::LoadN(kFloats, up + i, count - i)),
        gated + i);
}

// With gating, a task has the same columns of both parts.
int expanded_columns(const Lora& lora) { return lora.gating ? lora.part_columns[0] : lora.b.outputs; }

void expand(const Lora& lora, const LoraPlan& plan, const LoraPlan::Block& block, int first) {
  const int columns = expanded_columns(lora);
  const int end = std::min(first + kExpandColumns, columns);
  for_each_tile(block, [&](const LoraPlan::Block& tile) {
    expand_columns(lora, plan, tile, first, end);
    if (!lora.gating) return;
    expand_columns(lora, plan, tile, columns + first, columns + end);
    for (const int row : std::span(plan.order).subspan(tile.first, tile.rows)) {
      const float* gate = lora.out[row] + first;
      write_activation(lora.gating->activation, gate, gate + columns, end - first,
                       lora.gating->gated[row] + first);
    }
  });
}

void run_lora(const Lora& lora, const LoraPlan& plan, ThreadPool& pool) {
  const int parts = static_cast<int>(lora.part_columns.size());
  int rank = 0;
  for (const LoraPlan::Block& block : plan.blocks) {
    for (int part = 0; part < parts; ++part) rank = std::max(rank, rank_of(lora, block.slot, part));
  }
  if (rank == 0 && !lora.gating) return;

  const int strips = ceil_div(rank, kStripColumns);
  pool.for_each(plan.adapted_blocks * parts * strips, [&](int task, int) {
    shrink(lora, plan, plan.blocks[task / strips / parts], task / strips % parts, task % strips);
  });
  const int blocks = lora.gating ? static_cast<int>(plan.blocks.size()) : plan.adapted_blocks;
  const int across = ceil_div(expanded_columns(lora), kExpandColumns);
  pool.for_each(blocks * across, [&](int task, int) {
    expand(lora, plan, plan.blocks[task / across], task % across * kExpandColumns);
  });
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(run_lora);

void LoraPlan::prepare(std::span<const std::int32_t> row_slots) {
  // So many rows of 4096 inputs stay in a 512 KiB L2 cache from one part to the next.
  constexpr int kBlockRows = 24;
  order.resize(row_slots.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int row) { return std::pair(static_cast<std::uint32_t>(row_slots[row]), row); });
  blocks.clear();
  for (int place = 0; place < std::ssize(order); ++place) {
    const std::int32_t slot = row_slots[order[place]];
    if (blocks.empty() || blocks.back().slot != slot || blocks.back().rows == kBlockRows) {
      blocks.push_back({slot, place});
    }
    ++blocks.back().rows;
  }
  adapted_blocks = static_cast<int>(std::ranges::find(blocks, kNoAdapter, &Block::slot) - blocks.begin());
}

void add_lora(const Lora& lora, const LoraPlan& plan, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(run_lora)(lora, plan, pool);
}

}  // namespace quire::cpu
#endif
