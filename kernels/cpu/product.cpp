#include "kernels/cpu/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/integer_dot-inl.h"
#include "kernels/cpu/widened_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

bfloat16_t* bfloat16_row(const Product& product, int row) {
  return reinterpret_cast<bfloat16_t*>(product.rounded) + std::ptrdiff_t{row} * product.in.stride;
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

void write_gated(const Activation& activation, const float* sums, const Rows& out) {
  for (int row = 0; row < out.count; ++row, sums += kTaskColumns) {
    for (int column = 0; column < kTaskColumns / 2; column += kLanes) {
      const float* gate = sums + column + column / kStripColumns * kStripColumns;
      store(activate(activation, load(gate), load(gate + kStripColumns)), out[row] + column);
    }
  }
}

template <typename Function>
HWY_INLINE void write_each(const float* sums, int columns, const Rows out, const Function& function) {
  for (int row = 0; row < out.count; ++row, sums += kTaskColumns) {
    for (int column = 0; column < columns; column += kLanes)
      store(function(load(sums + column)), out[row] + column);
  }
}

// The two usual cases have loops of their own, which keep their constants in registers.
void write_plain(Nonlinearity function, const float* sums, int columns, const Rows& out) {
  if (function == Nonlinearity::kNone)
    return write_each(sums, columns, out, [](Floats x) HWY_ATTR { return x; });
  if (function == Nonlinearity::kGelu)
    return write_each(sums, columns, out, [](Floats x) HWY_ATTR { return gelu(x); });
  write_each(sums, columns, out, [&](Floats x) HWY_ATTR { return apply(function, x); });
}

int task_strips() { return kTaskStrips; }

void run_product_task(const Product& product, GemmTasks::Task task, const std::byte* next_weights) {
  const Rows& in = product.in;
  const PackedMatrix& matrix = product.matrix;
  const auto [panel, first_row, rows] = task;
  const int strip = panel * kTaskStrips;
  const TaskStrips strips{matrix.strip(strip), next_weights};
  const int column = product.first_column + strip / (matrix.gated ? 2 : 1) * kStripColumns;
  const Rows out{product.out[first_row] + column, rows, product.out.stride};

  HWY_ALIGN float sums[kTaskRows * kTaskColumns];
  if (matrix.quantized && product.rounds_inputs()) {
    integer_kernels(matrix).multiply(product, first_row, rows, strips, sums);
  } else if (matrix.quantized) {
    multiply_widened(in.slice(first_row, rows), *matrix.quantized, strips, sums);
  } else if (product.rounds_inputs()) {
    multiply<bfloat16_t>(bfloat16_row(product, first_row), in.stride, rows, matrix, strips, sums, out);
  } else if (matrix.type == ElementType::kBFloat16) {
    multiply<bfloat16_t>(in[first_row], in.stride, rows, matrix, strips, sums, out);
  } else if (matrix.type == ElementType::kFloat16) {
    multiply<float16_t>(in[first_row], in.stride, rows, matrix, strips, sums, out);
  } else {
    multiply<float>(in[first_row], in.stride, rows, matrix, strips, sums, out);
  }

  if (product.bias) add_bias(product, strip, rows, sums);
  if (matrix.gated) return write_gated(product.activation, sums, out);
  write_plain(product.nonlinearity, sums, std::min(kTaskColumns, out.stride - column), out);
}

bool dot_is_native() { return kHasBFloat16Dot; }

void round_product_row(const Product& product, int row) {
  if (product.matrix.quantized) return integer_kernels(product.matrix).round(product, row);
  const float* inputs = product.in[row];
  const hn::Rebind<bfloat16_t, FloatTag> narrow;
  for (int i = 0; i < product.matrix.depth(); i += kLanes) {
    hn::StoreU(hn::DemoteTo(narrow, load(inputs + i)), narrow, bfloat16_row(product, row) + i);
  }
}

void copy_product_row(const Product& from, int from_row, const Product& to, int to_row) {
  const int depth = from.matrix.depth();
  if (from.matrix.quantized && from.rounds_inputs()) {
    integer_kernels(from.matrix).copy(from, from_row, to, to_row);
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

HWY_EXPORT(task_strips);
HWY_EXPORT(run_product_task);
HWY_EXPORT(dot_is_native);
HWY_EXPORT(round_product_row);
HWY_EXPORT(copy_product_row);

namespace {

// The tasks of several products, numbered one after another.
class ProductTasks {
 public:
  ProductTasks(std::span<Product> products, int threads)
      : products_(products), panel_strips_(HWY_DYNAMIC_DISPATCH(task_strips)()) {
    for (Product& product : products) {
      product.tasks = {product.in.count, product.matrix.strips() / panel_strips_,
                       ceil_div(threads, static_cast<int>(products.size()))};
      product.first_task = count_;
      count_ += product.tasks.count();
    }
  }

  int count() const { return count_; }

  const std::byte* weights(int task) const {
    const Product& product = owner(task);
    return product.matrix.strip(product.tasks[task - product.first_task].panel * panel_strips_);
  }

  void run(int task, const std::byte* next_weights) const {
    const Product& product = owner(task);
    HWY_DYNAMIC_DISPATCH(run_product_task)(product, product.tasks[task - product.first_task], next_weights);
  }

 private:
  const Product& owner(int task) const {
    return *(std::ranges::upper_bound(products_, task, {}, &Product::first_task) - 1);
  }

  std::span<const Product> products_;
  int panel_strips_;
  int count_ = 0;
};

}  // namespace

void multiply(std::span<Product> products, std::span<Product> next, ThreadPool& pool) {
  const int threads = pool.threads();
  const ProductTasks tasks(products, threads);
  const ProductTasks next_tasks(next, threads);
  // By value, as each pointer that another core follows is a cache miss.
  pool.for_each(tasks.count(), [tasks, next_tasks, threads](int task, int thread) {
    // After the last task of its share, or of all, a thread will start on its share of the next hand-off.
    const bool goes_on = task + 1 != tasks.count() && task + 1 != cut(tasks.count(), threads, thread + 1);
    if (goes_on) return tasks.run(task, tasks.weights(task + 1));
    if (next_tasks.count() == 0) return tasks.run(task, tasks.weights(task));
    tasks.run(task, next_tasks.weights(cut(next_tasks.count(), threads, thread)));
  });
}

bool has_bfloat16_dot() { return HWY_DYNAMIC_DISPATCH(dot_is_native)(); }

void round_row(const Product& product, int row) { HWY_DYNAMIC_DISPATCH(round_product_row)(product, row); }

void copy_row(const Product& from, int from_row, const Product& to, int to_row) {
  HWY_DYNAMIC_DISPATCH(copy_product_row)(from, from_row, to, to_row);
}

}  // namespace quire::cpu
#endif
