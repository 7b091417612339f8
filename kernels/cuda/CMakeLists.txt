# Only sm_90a has wgmma, and its code runs on no other GPU. CUDA loads a kernel when it is first launched, so
# other GPUs never miss it. An accumulator in local memory would make ptxas serialize the products.
quire_library(kernels_wgmma SOURCES attention_wgmma.cu gemm_fp8_wgmma.cu gemm_wgmma.cu quantized_wgmma.cu
  PRIVATE CUDA::cudart)
set_target_properties(quire_kernels_wgmma PROPERTIES CUDA_ARCHITECTURES 90a)
target_compile_options(quire_kernels_wgmma PRIVATE -Xptxas=--warn-on-local-memory-usage)

# Ada runs the rest as code for sm_80, which has no FP8.
quire_library(kernels_ada SOURCES gemm_fp8_mma.cu PRIVATE CUDA::cudart)
set_target_properties(quire_kernels_ada PROPERTIES CUDA_ARCHITECTURES 89)

quire_library(kernels_encoder SOURCES encoder_attention.cu encoder_layers.cu PRIVATE CUDA::cudart)
set_target_properties(quire_kernels_encoder PROPERTIES QUIRE_ONE_PTX ON)

quire_library(kernels_lora SOURCES lora.cu PRIVATE CUDA::cudart)

quire_library(kernels_cuda
  SOURCES attention.cu attention_plan.cpp bricks.cpp elementwise.cu expert_routing.cu experts.cpp fp8_rows.cu
          gated_delta.cu gated_delta_plan.cpp gemm.cu gemm_fp8.cpp gemm_tiles.cpp gemm_wgmma_tiles.cpp
          layers.cu lora_plan.cpp probes.cu quantized_embedding.cu quantized_gemm.cu sampling.cu
  PUBLIC CUDA::cudart
  PRIVATE quire_kernels quire_kernels_ada quire_kernels_encoder quire_kernels_lora quire_kernels_wgmma)

# The attention library links this alone.
quire_library(kernels_cuda_operator SOURCES operator.cu PUBLIC CUDA::cudart)
set_target_properties(quire_kernels_cuda_operator PROPERTIES QUIRE_ONE_PTX ON)

quire_library(kernels_cuda_peak SOURCES peak.cu PUBLIC CUDA::cudart)
