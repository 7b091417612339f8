# The part that the attention library needs is a target of its own, so that pip compiles no more.
quire_library(kernels_cpu_operator
  SOURCES key_tile.cpp operator.cpp operator_task.cpp thread_pool.cpp
  PUBLIC quire_kernels hwy::hwy Threads::Threads)

quire_library(kernels_cpu
  SOURCES attention.cpp attention_plan.cpp elementwise.cpp experts.cpp gated_delta.cpp instruction_set.cpp
          matrix.cpp norm.cpp peak.cpp product.cpp quantize.cpp sampling.cpp
  PUBLIC quire_kernels_cpu_operator)

# Highway compiles each kernel once for every instruction set that is left: SSE2, AVX2, and AVX-512 plain, with
# VNNI and with BF16 on x86, and NEON on Arm. Tiles are arrays of registers, which SVE does not allow.
target_compile_definitions(quire_kernels_cpu_operator PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_NEON_BF16)")

# GCC otherwise ties a tile's sums to short-lived copies of them, and runs out of registers.
foreach(target quire_kernels_cpu quire_kernels_cpu_operator)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-coalesce-vars>)
endforeach()
