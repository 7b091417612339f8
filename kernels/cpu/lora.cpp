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

// The columns that a task expands. Wide tasks read memory best, as long as each thread gets a few.
constexpr int kLeastTaskColumns = 256;
constexpr int kMostTaskColumns = 1536;
constexpr int kTasksPerThread = 4;

// What memory delivers to one core while it answers a request, twice over.
constexpr int kAheadBytes = 4096;

// out[row][column] += the first `depth` of in[row] times those of the matrix's output `column`. The rows may
// lie anywhere. Parts need not begin where strips do, and the columns beside these may be another task's.
struct TileProduct {
  PackedMatrix matrix;
  int depth;
  int first_column;
  int end_column;
  const float* in[kTileRows];
  float* out[kTileRows];
};

// One strip at a time reads the matrix as one stream. Wider tiles were a sixth slower in decode.
template <typename T, int Rows = kTileRows>
HWY_NOINLINE void add_rows(const TileProduct& product, int rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return add_rows<T, Rows - 1>(product, rows);
  }
  const int first = product.first_column;
  const int end = product.end_column;
  const int depth = product.depth;
  const std::ptrdiff_t strip_elements = product.matrix.depth() * kStripColumns;
  const int used_bytes = depth * kStripColumns * sizeof(T);
  const std::ptrdiff_t ahead =
      used_bytes < kAheadBytes ? kAheadBytes / used_bytes * strip_elements : kAheadBytes / sizeof(T);
  const float* in[Rows];
  std::copy_n(product.in, Rows, in);
  const auto* strip = reinterpret_cast<const T*>(product.matrix.strip(first / kStripColumns));
  for (int start = first - first % kStripColumns; start < end;
       start += kStripColumns, strip += strip_elements) {
    const Stream<T> stream[] = {{strip, strip + ahead}};
    Tile<Rows, 1> tile;
    tile.accumulate(in, stream, depth);
    HWY_ALIGN float sums[Rows * kStripColumns];
    tile.store_to(sums, kStripColumns);
    if (start >= first && start + kStripColumns <= end) {
      HWY_UNROLL(24)
      for (int i = 0; i < Rows * kStripColumns; i += kLanes) {
        float* const out = product.out[i / kStripColumns] + start + i % kStripColumns;
        store(hn::Add(load(out), load(sums + i)), out);
      }
    } else {
      for (int i = 0; i < Rows * kStripColumns; ++i) {
        const int column = start + i % kStripColumns;
        if (column >= first && column < end) product.out[i / kStripColumns][column] += sums[i];
      }
    }
  }
}

void add_product(const TileProduct& product, int rows) {
  if (product.matrix.type == ElementType::kBFloat16) return add_rows<bfloat16_t>(product, rows);
  if (product.matrix.type == ElementType::kFloat16) return add_rows<float16_t>(product, rows);
  add_rows<float>(product, rows);
}

int rank_of(const Lora& lora, std::int32_t slot, int part) {
  return slot == kNoAdapter ? 0 : static_cast<int>(lora.ranks[slot * lora.part_columns.size() + part]);
}

// Its rows are in the plan's order.
float* low_of(const Lora& lora, int place) { return lora.low + std::ptrdiff_t{place} * lora.a.outputs; }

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
  const int first = part * lora.b.inputs + strip * kStripColumns;
  TileProduct product{lora.a.expert(block.slot), lora.a.depth(), first, first + kStripColumns};
  for_each_tile(block, [&](const LoraPlan::Block& tile) {
    for (int row = 0; row < tile.rows; ++row) {
      product.in[row] = lora.in[plan.order[tile.first + row]];
      product.out[row] = low_of(lora, tile.first + row);
      std::fill_n(product.out[row] + first, kStripColumns, 0.0f);
    }
    add_product(product, tile.rows);
  });
}

void expand_columns(const Lora& lora, const LoraPlan& plan, const LoraPlan::Block& tile, int first_column,
                    int end_column) {
  for (int part = 0, start = 0; start < end_column; start += lora.part_columns[part++]) {
    const int first = std::max(start, first_column);
    const int end = std::min(start + lora.part_columns[part], end_column);
    const int rank = rank_of(lora, tile.slot, part);
    if (first >= end || rank == 0) continue;
    TileProduct product{lora.b.expert(tile.slot), round_up(rank, 2), first, end};
    for (int row = 0; row < tile.rows; ++row) {
      product.in[row] = low_of(lora, tile.first + row) + part * lora.b.inputs;
      product.out[row] = lora.out[plan.order[tile.first + row]];
    }
    add_product(product, tile.rows);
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

void expand(const Lora& lora, const LoraPlan& plan, const LoraPlan::Block& block, int first, int width) {
  const int columns = expanded_columns(lora);
  const int end = std::min(first + width, columns);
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
  const int columns = expanded_columns(lora);
  const int share = columns * blocks / (kTasksPerThread * pool.threads());
  const int width = round_up(std::clamp(share, kLeastTaskColumns, kMostTaskColumns), kStripColumns);
  const int across = ceil_div(columns, width);
  pool.for_each(blocks * across, [&](int task, int) {
    expand(lora, plan, plan.blocks[task / across], task % across * width, width);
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
