// Describes a tensor in global memory to TMA.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>

namespace quire::cuda {

// Axes come innermost first. One copy brings a box, and what lies outside the tensor arrives as zeros.
template <std::size_t kAxes>
struct TensorLayout {
  std::array<cuuint64_t, kAxes> sizes;
  std::array<cuuint64_t, kAxes - 1> strides;  // In bytes, from the second axis on.
  std::array<cuuint32_t, kAxes> box;
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT16;
};

template <std::size_t kAxes>
[[nodiscard]] cudaError_t map_tensor(const void* data, const TensorLayout<kAxes>& layout, CUtensorMap& map) {
  static const auto encode = [] {
    void* function = nullptr;  // Stays null if the look-up fails.
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  if (!encode) return cudaErrorSymbolNotFound;
  std::array<cuuint32_t, kAxes> every_element{};
  every_element.fill(1);
  const CUresult result =
      encode(&map, layout.type, kAxes, const_cast<void*>(data), layout.sizes.data(), layout.strides.data(),
             layout.box.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle,
             layout.promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace quire::cuda
