// What the kernels of gemm_fp8.h share: all that happens to a sum once it has left the tensor cores. Sums are
// laid out as in gemm_wgmma_store.cuh.
#pragma once

#include "kernels/cuda/gemm_fp8.h"
#include "kernels/cuda/gemm_wgmma_store.cuh"

namespace quire::cuda {

template <typename T>
__device__ const T* at_shared(std::uint32_t address) {
  return static_cast<const T*>(__cvta_shared_to_generic(address));
}

// The scales of one run of a tile's outputs, in shared memory.
class OutputScales {
 public:
  __device__ OutputScales(const Scheme& scheme, std::uint32_t first, int skipped_outputs)
      : scheme_(scheme), address_(first + skipped_outputs * bytes_of(scheme.scale_type)) {}

  __device__ bool serve_whole_rows() const { return scheme_.group_size == kWholeRow; }

  // Calls visit(block, i, scale) for each of the lane's sums in kBlocks blocks.
  template <int kBlocks>
  __device__ void for_each(auto visit) const {
    if (scheme_.scale_type == ElementType::kFloat32) return for_each_of<float, kBlocks>(visit);
    if (scheme_.scale_type == ElementType::kFloat16) return for_each_of<__half, kBlocks>(visit);
    for_each_of<__nv_bfloat16, kBlocks>(visit);
  }

 private:
  // A lane's four outputs of a brick are neighbouring lines.
  template <typename Scale, int kBlocks>
  __device__ void for_each_of(auto visit) const {
#pragma unroll
    for (int block = 0; block < kBlocks; block += 2) {
      const auto scales = Pack<Scale, 4>::load(at_shared<Scale>(address_) + block * 8 + threadIdx.x % 4 * 4);
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(block + i / 4, i % 4, scales[i % 2 * 2 + i / 4]);
    }
  }

  const Scheme& scheme_;
  std::uint32_t address_;
};

// Adds a run's sums to those from block `first` on. `of_rows` are the scales of the lane's two rows.
template <int kAll, int kBlocks>
__device__ void promote(const float (&run)[kBlocks][4], const float (&of_rows)[2], const OutputScales& scales,
                        float (&sums)[kAll][4], int first = 0) {
  const auto add = [&](int block, int i, float scale) {
    sums[first + block][i] = fmaf(run[block][i], of_rows[i / 2] * scale, sums[first + block][i]);
  };
  if (scales.serve_whole_rows()) {
#pragma unroll
    for (int i = 0; i < kBlocks * 4; ++i) add(i / 4, i % 4, 1);
  } else {
    scales.for_each<kBlocks>(add);
  }
}

// After the last run. `scales` may be those of any.
template <int kBlocks>
__device__ void finish_promoting(const OutputScales& scales, float (&sums)[kBlocks][4]) {
  if (!scales.serve_whole_rows()) return;
  scales.for_each<kBlocks>([&](int block, int i, float scale) { sums[block][i] *= scale; });
}

template <int kBlocks>
__device__ void store_fp8_sums(float (&sums)[kBlocks][4], const GemmOperands& operands, int expert,
                               int first_row, int end_row, int first_output) {
  finish_sums<GateOrder::kAlternating>(sums, operands, expert, first_output);
  if (operands.type == ElementType::kBFloat16) {
    store_tile<__nv_bfloat16, GateOrder::kAlternating>(sums, operands, first_row, end_row, first_output);
  } else {
    store_tile<__half, GateOrder::kAlternating>(sums, operands, first_row, end_row, first_output);
  }
}

}  // namespace quire::cuda
