// The parts of the self-test. Each runs kernels at a model's shapes, and throws what it finds wrong.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/device.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/gemm.h"

namespace quire::cuda {

struct KernelCheck {
  const Program& program;
  const BackendOptions& options;
  const DeviceInfo& device;
  cudaStream_t stream;
  Fp8Arithmetic fp8 = Fp8Arithmetic::kNone;  // If set, check_portable_gemm and check_experts try it.
};

// For each shape of heads: against the reference, and a row's bits in prefill against decode, alone and in a
// batch.
void check_attention(const KernelCheck& test, AttentionRecipe recipe);

// For each shape of heads: against the reference, and a row's bits in prefill against decodes from slots.
void check_gated_delta(const KernelCheck& test);

// Attention, LayerNorm and pooling against the reference, and a sequence's attention alone and in a batch.
void check_encoder(const KernelCheck& test);

// Against the reference, and a row's bits alone and in a batch.
void check_portable_gemm(const KernelCheck& test);

// Compares the bits of every tile of test.fp8 that may run without the tuner's consent, as experts' do.
void check_fp8_tiles(const KernelCheck& test);

// These two compare bits with the portable GEMM's.
void check_wgmma_gemm(const KernelCheck& test);
void check_overlap(const KernelCheck& test);

// The first is as check_portable_gemm, and the second as check_wgmma_gemm. A model without experts passes.
void check_experts(const KernelCheck& test);
void check_wgmma_experts(const KernelCheck& test);

// Against the reference, and a row's bits alone and in a batch. A model without adapters passes.
void check_lora(const KernelCheck& test);

// Against the reference.
void check_sampling(const KernelCheck& test);

}  // namespace quire::cuda
