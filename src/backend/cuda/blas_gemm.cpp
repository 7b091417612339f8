// cuBLAS is column-major, so it is asked for transpose(out) = weight * transpose(in).
#include "backend/cuda/blas_gemm.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace quire::cuda {
namespace {

// The row count that a pinned algorithm is chosen for: between a decode's few rows and a prompt's many. It
// must not follow the engine's limit on a step, or that option would change the results.
constexpr int kTypicalRows = 128;

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS failed to {}: {}", action, cublasLtGetStatusString(status));
}

cudaDataType blas_type(ElementType type) {
  if (type == ElementType::kFloat32) return CUDA_R_32F;
  return type == ElementType::kBFloat16 ? CUDA_R_16BF : CUDA_R_16F;
}

using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// With no workspace and no reduction scheme, an algorithm has no way to split a sum.
Preference make_preference(BlasChoice choice, std::uint64_t workspace_bytes) {
  cublasLtMatmulPreference_t handle = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&handle), "create a preference");
  Preference preference(handle);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(handle, attribute, &value, sizeof value),
               "set a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  if (choice == BlasChoice::kPinned) {
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  }
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(operand, std::uint32_t{16});
  }
  return preference;
}

bool splits_sums(const cublasLtMatmulAlgo_t& algorithm) {
  std::int32_t splits = 0;
  check_blas(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits,
                                                  sizeof splits, nullptr),
             "describe an algorithm");
  return splits != 0 && splits != 1;
}

}  // namespace

Blas make_blas() {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "start");
  return Blas(handle);
}

BlasGemm::BlasGemm(cublasLtHandle_t blas, const BlasShape& shape, BlasChoice choice,
                   std::span<std::byte> workspace)
    : blas_(blas),
      shape_(shape),
      workspace_(workspace),
      weight_(make_layout(shape.in_type, shape.outputs, shape.inputs)),
      in_(make_layout(shape.in_type, kTypicalRows, shape.inputs)),
      out_(make_layout(shape.out_type, kTypicalRows, shape.outputs)) {
  cublasLtMatmulDesc_t operation = nullptr;
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  operation_.reset(operation);
  const std::int32_t transpose = CUBLAS_OP_T;
  check_blas(
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose),
      "describe a product");
  if (choice == BlasChoice::kPinned) pinned_ = pin_algorithm();
}

void BlasGemm::run(const void* in, int rows, const void* weight, void* out, cudaStream_t stream) {
  if (rows == 0) return;
  const cublasLtMatmulAlgo_t& algorithm = pinned_ ? *pinned_ : favourite_for(rows);
  set_rows(rows);
  const float one = 1;
  const float zero = 0;
  check_blas(
      cublasLtMatmul(blas_, operation_.get(), &one, weight, weight_.get(), in, in_.get(), &zero, out,
                     out_.get(), out, out_.get(), &algorithm, workspace_.data(), workspace_.size(), stream),
      "multiply");
}

BlasGemm::Layout BlasGemm::make_layout(ElementType type, int lines, int line_length) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, blas_type(type), line_length, lines, line_length),
             "describe a matrix");
  return Layout(layout);
}

void BlasGemm::set_rows(int rows) {
  const std::uint64_t lines = rows;
  for (auto* layout : {in_.get(), out_.get()}) {
    check_blas(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_COLS, &lines, sizeof lines),
               "describe a matrix");
  }
}

std::vector<cublasLtMatmulHeuristicResult_t> BlasGemm::rank_algorithms(int rows, BlasChoice choice) {
  set_rows(rows);
  std::vector<cublasLtMatmulHeuristicResult_t> candidates(choice == BlasChoice::kPinned ? 32 : 1);
  int count = 0;
  check_blas(cublasLtMatmulAlgoGetHeuristic(blas_, operation_.get(), weight_.get(), in_.get(), out_.get(),
                                            out_.get(), make_preference(choice, workspace_.size()).get(),
                                            static_cast<int>(candidates.size()), candidates.data(), &count),
             "list its algorithms");
  candidates.resize(count);
  return candidates;
}

// An algorithm may need aligned or few rows. These counts try one, many and each alignment.
bool BlasGemm::serves_all_rows(const cublasLtMatmulAlgo_t& algorithm) {
  return std::ranges::all_of(std::array{1, 2, 3, 4, 8, 16, 17, 255, 4097}, [&](int rows) {
    set_rows(rows);
    cublasLtMatmulHeuristicResult_t result{};
    return cublasLtMatmulAlgoCheck(blas_, operation_.get(), weight_.get(), in_.get(), out_.get(), out_.get(),
                                   &algorithm, &result) == CUBLAS_STATUS_SUCCESS &&
           result.workspaceSize == 0;
  });
}

cublasLtMatmulAlgo_t BlasGemm::pin_algorithm() {
  for (const auto& candidate : rank_algorithms(kTypicalRows, BlasChoice::kPinned)) {
    if (!splits_sums(candidate.algo) && serves_all_rows(candidate.algo)) return candidate.algo;
  }
  fail("cuBLAS has no algorithm for a {} x {} {} weight that sums in one order for every batch size",
       shape_.outputs, shape_.inputs, name_of(shape_.in_type));
}

const cublasLtMatmulAlgo_t& BlasGemm::favourite_for(int rows) {
  if (const auto known = favourites_.find(rows); known != favourites_.end()) return known->second;
  const auto candidates = rank_algorithms(rows, BlasChoice::kFree);
  if (candidates.empty()) {
    fail("cuBLAS has no algorithm for {} rows and a {} x {} {} weight", rows, shape_.outputs, shape_.inputs,
         name_of(shape_.in_type));
  }
  return favourites_[rows] = candidates.front().algo;
}

}  // namespace quire::cuda
