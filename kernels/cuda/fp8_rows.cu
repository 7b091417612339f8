#include "kernels/cuda/fp8_rows.cuh"
#include "kernels/cuda/row_grid.cuh"

namespace quire::cuda {
namespace {

template <typename T>
__global__ void __launch_bounds__(kRowThreads) round_runs(const T* in, int inputs, const Fp8Rows out) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int column = pack_index() * 4;
  if (column >= out.row_bytes()) return;
  store_fp8(column < inputs ? Pack<T, 4>::load(in + block_row() * inputs + column) : Pack<T, 4>{},
            block_row(), column, out);
}

}  // namespace

cudaError_t round_to_fp8(ElementType type, const void* in, int rows, int inputs, void* out, Queue queue) {
  const Fp8Rows rounded(out, rows, inputs);
  return with_half_type(type, [&]<typename T>(T) {
    return launch(round_runs<T>, pack_grid(rows, rounded.row_bytes() / 4, queue), static_cast<const T*>(in),
                  inputs, rounded);
  });
}

}  // namespace quire::cuda
