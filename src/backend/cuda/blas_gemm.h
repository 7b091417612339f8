// The product with one shape of weight, by cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/cuda/device.h"
#include "kernels/element.h"

namespace quire::cuda {

using Blas = Owned<cublasLtHandle_t, cublasLtDestroy>;

Blas make_blas();

// Both sizes are multiples of kRowUnit, which lets the tensor-core algorithms take any model.
struct BlasShape {
  int outputs = 0;
  int inputs = 0;
  ElementType in_type = ElementType::kBFloat16;  // Of the weight too.
  ElementType out_type = ElementType::kFloat32;  // Sums are FP32 either way.

  auto operator<=>(const BlasShape&) const = default;
};

enum class BlasChoice {
  kPinned,  // One algorithm, which does not split the inputs, for all row counts. The shape alone decides it.
  kFree,    // cuBLASLt's favourite for each row count, which is asked for when that count first occurs.
};

// out [rows][outputs] = in [rows][inputs] * transpose(weight [outputs][inputs]).
class BlasGemm {
 public:
  // `workspace` is on the device, and is empty for kPinned.
  BlasGemm(cublasLtHandle_t blas, const BlasShape& shape, BlasChoice choice, std::span<std::byte> workspace);

  void run(const void* in, int rows, const void* weight, void* out, cudaStream_t stream);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  static Layout make_layout(ElementType type, int lines, int line_length);
  void set_rows(int rows);
  std::vector<cublasLtMatmulHeuristicResult_t> rank_algorithms(int rows, BlasChoice choice);
  bool serves_all_rows(const cublasLtMatmulAlgo_t& algorithm);
  cublasLtMatmulAlgo_t pin_algorithm();
  const cublasLtMatmulAlgo_t& favourite_for(int rows);

  cublasLtHandle_t blas_;
  BlasShape shape_;
  std::span<std::byte> workspace_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout weight_;
  Layout in_;
  Layout out_;
  std::optional<cublasLtMatmulAlgo_t> pinned_;
  std::unordered_map<int, cublasLtMatmulAlgo_t> favourites_;  // By row count.
};

}  // namespace quire::cuda
