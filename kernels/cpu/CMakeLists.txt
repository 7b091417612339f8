# The part that the attention library needs is a target of its own, so that pip compiles no more.
quire_library(kernels_cpu_operator
  SOURCES key_tile.cpp operator.cpp operator_task.cpp thread_pool.cpp
  PUBLIC quire_kernels hwy::hwy Threads::Threads)

quire_library(kernels_cpu
  SOURCES attention.cpp attention_plan.cpp elementwise.cpp encoder.cpp experts.cpp gated_delta.cpp
          instruction_set.cpp lora.cpp matrix.cpp norm.cpp peak.cpp product.cpp quantized_strip.cpp sampling.cpp
  PUBLIC quire_kernels_cpu_operator)

# GCC otherwise ties a tile's sums to short-lived copies of them, and runs out of registers.
foreach(target quire_kernels_cpu quire_kernels_cpu_operator)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-coalesce-vars>)
endforeach()
