quire_test(cuda_module
  SOURCES module_test.cpp gemms_test.cpp step_test.cpp ${PROJECT_SOURCE_DIR}/src/backend/cuda/lora_inputs.cpp
    ${PROJECT_SOURCE_DIR}/src/backend/cuda/step_inputs.cpp
  LIBRARIES quire_cuda_gemms quire_model quire_kernels_reference)
# Some of these tests take all of the GPU's memory.
set_tests_properties(cuda_module PROPERTIES LABELS cuda RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

quire_test(cuda_record SOURCES tuning_record_test.cpp LIBRARIES quire_cuda_gemms)

quire_test(parallel
  SOURCES parallel_test.cpp
  LIBRARIES quire_engine quire_model quire_grammar quire_cuda_ranks quire_kernels_reference
  EXCEPT *OnGpus*)
add_test(NAME parallel_gpus COMMAND parallel_test --gtest_filter=*OnGpus*)
set_tests_properties(parallel_gpus PROPERTIES
  LABELS multi_gpu RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  PASSED  \\] 0 tests")

quire_test(cuda_pooling SOURCES pooling_test.cpp LIBRARIES quire_engine quire_cuda_device quire_kernels_reference
  EXCEPT *OnGpus*)
set_tests_properties(cuda_pooling PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
add_test(NAME pooling_gpus COMMAND cuda_pooling_test --gtest_filter=*OnGpus*)
set_tests_properties(pooling_gpus PROPERTIES
  LABELS multi_gpu RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  PASSED  \\] 0 tests")

quire_test(cuda_updates SOURCES adapters_test.cpp residence_test.cpp
  LIBRARIES quire_model quire_cuda_device quire_cuda_loader quire_kernels_reference
  EXCEPT *OnGpus*)
set_tests_properties(cuda_updates PROPERTIES LABELS cuda RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
add_test(NAME updates_gpus COMMAND cuda_updates_test --gtest_filter=*OnGpus*)
set_tests_properties(updates_gpus PROPERTIES
  LABELS multi_gpu RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  PASSED  \\] 0 tests")

quire_test(unified_memory SOURCES unified_memory_test.cpp LIBRARIES quire_cuda_device)
