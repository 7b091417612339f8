quire_test(cuda_kernels
  SOURCES attention_test.cpp encoder_test.cpp experts_test.cpp gated_delta_test.cpp gemm_fp8_test.cpp gemm_test.cpp
    gemm_wgmma_test.cpp layers_test.cpp operator_test.cpp probes_test.cpp sampling_test.cpp
  LIBRARIES quire_cuda_device quire_cuda_loader quire_kernels_cuda quire_kernels_cuda_operator
    quire_kernels_reference
  EXCEPT Ada/* Hopper/*)
set_tests_properties(cuda_kernels PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
quire_hopper_test(cuda_kernels)
add_test(NAME cuda_kernels_ada COMMAND cuda_kernels_test --gtest_filter=Ada/*)
set_tests_properties(cuda_kernels_ada PROPERTIES LABELS "cuda;ada" SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

quire_test(cuda_peak SOURCES peak_test.cpp
  LIBRARIES quire_cuda_device quire_cuda_loader quire_kernels_cuda_peak quire_kernels_reference)
set_tests_properties(cuda_peak PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

quire_test(cuda_lora SOURCES lora_test.cpp
  LIBRARIES quire_cuda_device quire_cuda_loader quire_kernels_cuda quire_kernels_reference)
set_tests_properties(cuda_lora PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

quire_test(cuda_plan SOURCES attention_plan_test.cpp LIBRARIES quire_kernels_cuda)
