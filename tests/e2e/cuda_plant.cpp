// A library to preload into the program, which plants the faults that a start must catch. Its variables:
//   PLANT_KERNEL    Kernels whose names hold this text are wrong. A GEMM is off in one byte of its
//                   result, and any other kernel does nothing.
//   PLANT_ROWS      If set, a planted GEMM is wrong at this row count alone.
//   PLANT_OVERLAP   If set, only a dependent launch of the planted kernel is wrong.
//   PLANT_BLAS      cuBLASLt gives our bits at the row counts of this list, such as ",1,8,", and at any other
//                   is wrong in the same way.
//   PLANT_TIMES     A seed, from which all times between events are drawn.
//   PLANT_IDLE_GPU  That GPU does not run its graphs, so that the others wait for it.
#include <cublasLt.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <random>
#include <string>

#include "kernels/cuda/gemm.h"

namespace {

using quire::ElementType;
using quire::cuda::GemmOperands;
using quire::cuda::GemmOutput;

template <typename Function>
Function* next(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool is(const char* variable, int number) {
  const char* value = std::getenv(variable);
  return value && std::to_string(number) == value;
}

bool overlaps(const cudaLaunchConfig_t& config) {
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    if (config.attrs[i].id == cudaLaunchAttributeProgrammaticStreamSerialization) return true;
  }
  return false;
}

template <typename T>
T attribute_of(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  T value{};
  std::size_t written = 0;
  cublasLtMatrixLayoutGetAttribute(layout, attribute, &value, sizeof value, &written);
  return value;
}

// The byte is mostly fraction, both in float32 and in a 16-bit type.
cudaError_t spoil(void* out, cudaStream_t stream) {
  return cudaMemsetAsync(static_cast<char*>(out) + 2, 0x5B, 1, stream);
}

}  // namespace

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  const auto launch = [&] { return next(cudaLaunchKernelExC, "cudaLaunchKernelExC")(config, func, args); };
  const char* planted = std::getenv("PLANT_KERNEL");
  const char* name = "";
  if (!planted || cudaFuncGetName(&name, func) != cudaSuccess || !std::strstr(name, planted)) return launch();
  if (std::getenv("PLANT_OVERLAP") && !overlaps(*config)) return launch();
  if (!std::strstr(name, "multiply_")) return cudaSuccess;

  // A wgmma kernel's second parameter begins with the operands.
  const auto& operands = *static_cast<const GemmOperands*>(args[std::strstr(name, "_by_tma") ? 1 : 0]);
  const cudaError_t status = launch();
  if (std::getenv("PLANT_ROWS") && !is("PLANT_ROWS", operands.rows)) return status;
  return spoil(operands.out, config->stream);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  const char* exact_rows = std::getenv("PLANT_BLAS");
  if (!exact_rows) {
    return next(cublasLtMatmul, "cublasLtMatmul")(lightHandle, computeDesc, alpha, A, Adesc, B, Bdesc, beta,
                                                  C, Cdesc, D, Ddesc, algo, workspace, workspaceSizeInBytes,
                                                  stream);
  }
  const auto type_of = [](auto layout) {
    return attribute_of<std::uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
  };
  const auto size_of = [](auto layout, auto axis) {
    return static_cast<int>(attribute_of<std::uint64_t>(layout, axis));
  };
  const GemmOperands operands{
      .type = type_of(Adesc) == CUDA_R_16F ? ElementType::kFloat16 : ElementType::kBFloat16,
      .output = type_of(Ddesc) == CUDA_R_32F ? GemmOutput::kFloat32 : GemmOutput::kRounded,
      .rows = size_of(Bdesc, CUBLASLT_MATRIX_LAYOUT_COLS),
      .outputs = size_of(Adesc, CUBLASLT_MATRIX_LAYOUT_COLS),
      .inputs = size_of(Adesc, CUBLASLT_MATRIX_LAYOUT_ROWS),
      .in = B,
      .weight = A,
      .out = D};
  cudaError_t status = quire::cuda::multiply(operands, 0, stream);
  if (!std::strstr(exact_rows, ("," + std::to_string(operands.rows) + ",").c_str()))
    status = spoil(D, stream);
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const char* seed = std::getenv("PLANT_TIMES");
  if (!seed) return next(cudaEventElapsedTime, "cudaEventElapsedTime")(ms, start, end);
  thread_local std::mt19937 random(std::stoi(seed));
  *ms = std::uniform_real_distribution<float>(1, 2)(random);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  int device = 0;
  if (cudaGetDevice(&device) == cudaSuccess && is("PLANT_IDLE_GPU", device)) return cudaSuccess;
  return next(cudaGraphLaunch, "cudaGraphLaunch")(graphExec, stream);
}
