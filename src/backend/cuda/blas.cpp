// cuBLAS is column-major, so it is asked for transpose(out) = weight * transpose(in).
#include "backend/cuda/blas.h"

#include "base/error.h"
#include "kernels/cuda/elementwise.h"

namespace quire::cuda {
namespace {

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS failed to {}: {}", action, cublasLtGetStatusString(status));
}

cudaDataType blas_type(ElementType type) {
  if (type == ElementType::kFloat32) return CUDA_R_32F;
  return type == ElementType::kBFloat16 ? CUDA_R_16BF : CUDA_R_16F;
}

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

Layout make_layout(ElementType type, int lines, int line_length) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, blas_type(type), line_length, lines, line_length),
             "describe a matrix");
  return Layout(layout);
}

struct Layouts {
  Layouts(const GemmOperands& operands, ElementType result_type)
      : weight(make_layout(operands.type, operands.outputs, operands.inputs)),
        in(make_layout(operands.type, operands.rows, operands.inputs)),
        out(make_layout(result_type, operands.rows, operands.outputs)) {}

  Layout weight, in, out;
};

using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// With no workspace and no reduction scheme, an algorithm has no way to split a sum.
Preference make_preference(std::uint64_t workspace_bytes) {
  cublasLtMatmulPreference_t handle = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&handle), "create a preference");
  Preference preference(handle);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(handle, attribute, &value, sizeof value),
               "set a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  if (workspace_bytes == 0) {
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  }
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(operand, std::uint32_t{16});
  }
  return preference;
}

}  // namespace

Blas::Blas(const Memory& memory) : memory_(memory) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "start");
  handle_.reset(handle);
  cublasLtMatmulDesc_t operation = nullptr;
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a GEMM");
  operation_.reset(operation);
  const std::int32_t transpose = CUBLAS_OP_T;
  check_blas(
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose),
      "describe a GEMM");
}

ElementType Blas::result_type(const GemmOperands& operands) const {
  if (operands.output == GemmOutput::kGated) return memory_.gate_type;
  return operands.output == GemmOutput::kRounded ? operands.type : ElementType::kFloat32;
}

std::vector<cublasLtMatmulAlgo_t> Blas::algorithms(const GemmOperands& operands, int most) const {
  const std::int64_t gate_bytes =
      std::int64_t{operands.rows} * operands.outputs * bytes_of(memory_.gate_type);
  if (operands.output == GemmOutput::kGated && gate_bytes > std::ssize(memory_.gate_and_up)) return {};

  const Layouts layouts(operands, result_type(operands));
  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation_.get(), layouts.weight.get(), layouts.in.get(), layouts.out.get(),
      layouts.out.get(), make_preference(memory_.workspace.size()).get(), most, results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check_blas(status, "list its algorithms");
  std::vector<cublasLtMatmulAlgo_t> found(count);
  for (int i = 0; i < count; ++i) found[i] = results[i].algo;
  return found;
}

void Blas::multiply(const GemmOperands& operands, const cublasLtMatmulAlgo_t& algorithm,
                    cudaStream_t stream) const {
  const bool gated = operands.output == GemmOutput::kGated;
  void* const out = gated ? memory_.gate_and_up.data() : operands.out;
  const Layouts layouts(operands, result_type(operands));
  const float one = 1;
  const float zero = 0;
  check_blas(
      cublasLtMatmul(handle_.get(), operation_.get(), &one, operands.weight, layouts.weight.get(),
                     operands.in, layouts.in.get(), &zero, out, layouts.out.get(), out, layouts.out.get(),
                     &algorithm, memory_.workspace.data(), memory_.workspace.size(), stream),
      "multiply");
  if (!gated) return;
  check(activate_rows(operands.activation, memory_.gate_type, out, operands.rows, operands.outputs / 2,
                      operands.type, operands.out, stream),
        "apply the activation");
}

}  // namespace quire::cuda
