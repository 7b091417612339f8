#include "kernels/cpu/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/integer_dot-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

// A task is a block of rows times a few strips (at least one gate and its up), a block of depth at a
// time. The sizes keep its weights, and the rows that the next task needs again, in a 512 KiB L2 cache.
constexpr int kTaskStrips = std::max(2, tile_strips(kTileRows, PackedMatrix::kStripMultiple));
constexpr int kTaskColumns = kTaskStrips * kStripColumns;
constexpr int kTaskRows = 96;
constexpr int kBlockDepth = 1536;
constexpr int kCacheLineBytes = 64;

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
  bool resumes;  // An earlier block has left its sums.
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
    tile.accumulate(in, stride, streams, block.depth, block.ahead_step);
    tile.store_to(sums + strip * kStripColumns, kTaskColumns);
  }
}

// sums [rows][kTaskColumns] = in * the task's strips.
template <typename T, typename Row>
void multiply(const Row* in, int stride, int rows, const PackedMatrix& matrix, const TaskStrips& task,
              float* sums) {
  const auto* strips = reinterpret_cast<const T*>(task.own);
  const auto* next_task = reinterpret_cast<const T*>(task.next);
  const int tiles = ceil_div(rows, kTileRows);
  const int block_depth = round_up(ceil_div(matrix.depth(), ceil_div(matrix.depth(), kBlockDepth)), 2);
  for (int k = 0; k < matrix.depth(); k += block_depth) {
    const int end = std::min(k + block_depth, matrix.depth());
    // Each tile prefetches its share of the next block, so memory is busy for as long as the adders are.
    Block<T> block{.first = {strips + k * kStripColumns,
                             end < matrix.depth() ? strips + end * kStripColumns : next_task},
                   .strip_elements = matrix.depth() * kStripColumns,
                   .depth = end - k,
                   .ahead_step = ceil_div(2 * kStripColumns, tiles),
                   .resumes = k > 0};
    for (int tile = 0; tile < tiles; ++tile) {
      const int row = cut(rows, tiles, tile);
      multiply_tile<kTileRows>(in + std::ptrdiff_t{row} * stride + k, stride,
                               cut(rows, tiles, tile + 1) - row, block, sums + row * kTaskColumns);
      block.first.ahead += block.depth * kStripColumns / tiles;
    }
  }
}

bfloat16_t* bfloat16_row(const Product& product, int row) {
  return reinterpret_cast<bfloat16_t*>(product.rounded) + std::ptrdiff_t{row} * product.in.stride;
}

// Rounded inputs lie as [run][row], the order in which they are read.
Run* runs_of(const Product& product) { return reinterpret_cast<Run*>(product.rounded); }

// Adds the runs of one block, from `Input` on. Prefetches in a burst would stall, so each run makes its
// share.
template <WeightFormat Format, int Input = 0>
HWY_INLINE void add_block(const std::byte* const (&columns)[2], const std::byte* const (&ahead)[2],
                          const Run* runs, int all_rows, int rows, float* sums) {
  constexpr int kLines = ceil_div(block_bytes(Format) / ceil_div(kStripVectors, 2), kCacheLineBytes);
  constexpr int kFirstLine = cut(kLines, kBlockInputs, Input);
  constexpr int kEndLine = cut(kLines, kBlockInputs, Input + kRunInputs);
  HWY_UNROLL(9)
  for (int line = kFirstLine; line < kEndLine; ++line) {
    prefetch_far(ahead[0] + line * kCacheLineBytes);
    if constexpr (kStripVectors == 1) prefetch_far(ahead[1] + line * kCacheLineBytes);  // Another strip.
  }
  add_run<Format, Input>(columns, runs, rows, sums, kTaskColumns);
  if constexpr (Input + kRunInputs < kBlockInputs) {
    add_block<Format, Input + kRunInputs>(columns, ahead, runs + all_rows, all_rows, rows, sums);
  }
}

template <WeightFormat Format>
void multiply_quantized(const Product& product, int first_row, int rows, const TaskStrips& task,
                        float* sums) {
  const PackedMatrix& matrix = product.matrix;
  const std::ptrdiff_t strip_bytes = matrix.strip_bytes();
  const std::byte* block = task.own;
  const std::ptrdiff_t to_next_task = task.next - task.own;
  const auto at = [&](int column, int column_bytes) {
    return block + column / kStripColumns * strip_bytes + column % kStripColumns * column_bytes;
  };
  const auto ahead = [&](int column) {
    return at(column, block_bytes(Format) / kStripColumns) + to_next_task;
  };
  const Run* runs = runs_of(product) + first_row;
  std::fill_n(sums, rows * kTaskColumns, 0.0f);
  for (int input = 0; input < matrix.inputs; input += kBlockInputs) {
    for (int column = 0; column < kTaskColumns; column += 2 * kLanes) {
      add_block<Format>({at(column, kQuad), at(column + kLanes, kQuad)},
                        {ahead(column), ahead(column + kLanes)}, runs, product.in.count, rows, sums + column);
    }
    block += block_bytes(Format);
    runs += kBlockInputs / kRunInputs * product.in.count;
  }
}

void add_bias(const Product& product, int first_strip, int rows, float* sums) {
  const int outputs = product.matrix.outputs;
  const int parts = product.matrix.gated ? 2 : 1;
  for (int column = 0; column < kTaskColumns; column += kLanes) {
    const int strip = first_strip + column / kStripColumns;
    const int output = strip / parts * kStripColumns + column % kStripColumns;
    if (output >= outputs) continue;
    const Floats bias = hn::LoadN(kFloats, product.bias + strip % parts * outputs + output, outputs - output);
    for (int row = 0; row < rows; ++row) {
      float* const sum = sums + row * kTaskColumns + column;
      store(hn::Add(load(sum), bias), sum);
    }
  }
}

void write_gated(const Activation& activation, const float* sums, float* out) {
  for (int column = 0; column < kTaskColumns / 2; column += kLanes) {
    const float* gate = sums + column + column / kStripColumns * kStripColumns;
    store(activate(activation, load(gate), load(gate + kStripColumns)), out + column);
  }
}

void write_plain(const float* sums, float* out) {
  for (int column = 0; column < kTaskColumns; column += kLanes) store(load(sums + column), out + column);
}

int count_product_tasks(const Product& product) {
  return ceil_div(product.in.count, kTaskRows) * (product.matrix.strips() / kTaskStrips);
}

const std::byte* weights_of_task(const Product& product, int task) {
  return product.matrix.strip(task * kTaskStrips % product.matrix.strips());
}

void run_product_task(const Product& product, int task, const std::byte* next_weights) {
  const Rows& in = product.in;
  const PackedMatrix& matrix = product.matrix;
  const int tasks_across = matrix.strips() / kTaskStrips;
  const int strip = task % tasks_across * kTaskStrips;
  const int row_blocks = ceil_div(in.count, kTaskRows);
  const int first_row = cut(in.count, row_blocks, task / tasks_across);
  const int rows = cut(in.count, row_blocks, task / tasks_across + 1) - first_row;
  const TaskStrips strips{matrix.strip(strip), next_weights};

  HWY_ALIGN float sums[kTaskRows * kTaskColumns];
  if (matrix.format == WeightFormat::kInt8) {
    multiply_quantized<WeightFormat::kInt8>(product, first_row, rows, strips, sums);
  } else if (matrix.format == WeightFormat::kInt4) {
    multiply_quantized<WeightFormat::kInt4>(product, first_row, rows, strips, sums);
  } else if (product.rounds_inputs()) {
    multiply<bfloat16_t>(bfloat16_row(product, first_row), in.stride, rows, matrix, strips, sums);
  } else if (matrix.type == ElementType::kBFloat16) {
    multiply<bfloat16_t>(in[first_row], in.stride, rows, matrix, strips, sums);
  } else if (matrix.type == ElementType::kFloat16) {
    multiply<float16_t>(in[first_row], in.stride, rows, matrix, strips, sums);
  } else {
    multiply<float>(in[first_row], in.stride, rows, matrix, strips, sums);
  }

  if (product.bias) add_bias(product, strip, rows, sums);
  for (int row = 0; row < rows; ++row) {
    if (matrix.gated) {
      write_gated(product.activation, sums + row * kTaskColumns,
                  product.out[first_row + row] + strip / 2 * kStripColumns);
    } else {
      write_plain(sums + row * kTaskColumns, product.out[first_row + row] + strip * kStripColumns);
    }
  }
}

bool dot_is_native() { return kHasBFloat16Dot; }

void round_product_row(const Product& product, int row) {
  const float* inputs = product.in[row];
  if (product.matrix.quantized()) {
    Run* run = runs_of(product) + row;
    for (int i = 0; i < product.matrix.depth(); i += kRunInputs, run += product.in.count) {
      round_run(inputs + i, product.matrix.format, *run);
    }
    return;
  }
  const hn::Rebind<bfloat16_t, FloatTag> narrow;
  for (int i = 0; i < product.matrix.depth(); i += kLanes) {
    hn::StoreU(hn::DemoteTo(narrow, load(inputs + i)), narrow, bfloat16_row(product, row) + i);
  }
}

void copy_product_row(const Product& from, int from_row, const Product& to, int to_row) {
  const int depth = from.matrix.depth();
  if (from.matrix.quantized()) {
    for (std::ptrdiff_t run = 0; run < depth / kRunInputs; ++run) {
      runs_of(to)[run * to.in.count + to_row] = runs_of(from)[run * from.in.count + from_row];
    }
  } else if (from.rounds_inputs()) {
    std::copy_n(bfloat16_row(from, from_row), depth, bfloat16_row(to, to_row));
  } else {
    std::copy_n(from.in[from_row], depth, to.in[to_row]);
  }
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(count_product_tasks);
HWY_EXPORT(weights_of_task);
HWY_EXPORT(run_product_task);
HWY_EXPORT(dot_is_native);
HWY_EXPORT(round_product_row);
HWY_EXPORT(copy_product_row);

namespace {

// The tasks of several products, numbered one after another.
class ProductTasks {
 public:
  explicit ProductTasks(std::span<Product> products) : products_(products) {
    for (Product& product : products) {
      product.first_task = count_;
      count_ += HWY_DYNAMIC_DISPATCH(count_product_tasks)(product);
    }
  }

  int count() const { return count_; }

  const std::byte* weights(int task) const {
    const Product& product = owner(task);
    return HWY_DYNAMIC_DISPATCH(weights_of_task)(product, task - product.first_task);
  }

  void run(int task, const std::byte* next_weights) const {
    const Product& product = owner(task);
    HWY_DYNAMIC_DISPATCH(run_product_task)(product, task - product.first_task, next_weights);
  }

 private:
  const Product& owner(int task) const {
    return *(std::ranges::upper_bound(products_, task, {}, &Product::first_task) - 1);
  }

  std::span<const Product> products_;
  int count_ = 0;
};

}  // namespace

void multiply(std::span<Product> products, std::span<Product> next, ThreadPool& pool) {
  const ProductTasks tasks(products);
  const ProductTasks next_tasks(next);
  const int threads = pool.threads();
  // After the last task of its share, a thread will start on its share of the next hand-off.
  const auto weights_after = [&](int task) {
    const auto thread = static_cast<int>(((task + 1L) * threads - 1) / tasks.count());
    if (cut(tasks.count(), threads, thread + 1) != task + 1) return tasks.weights(task + 1);
    if (next_tasks.count() == 0) return tasks.weights(task);
    return next_tasks.weights(cut(next_tasks.count(), threads, thread));
  };
  pool.for_each(tasks.count(), [&](int task, int) { tasks.run(task, weights_after(task)); });
}

bool has_bfloat16_dot() { return HWY_DYNAMIC_DISPATCH(dot_is_native)(); }

void round_row(const Product& product, int row) { HWY_DYNAMIC_DISPATCH(round_product_row)(product, row); }

void copy_row(const Product& from, int from_row, const Product& to, int to_row) {
  HWY_DYNAMIC_DISPATCH(copy_product_row)(from, from_row, to, to_row);
}

}  // namespace quire::cpu
#endif
