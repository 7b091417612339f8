add_executable(gpu_bench
  adapters.cpp backend_tasks.cpp baseline_kernels.cu baselines.cpp embedding.cpp identity.cpp main.cpp)
set_property(SOURCE baseline_kernels.cu PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
quire_unite(gpu_bench)
target_link_libraries(gpu_bench
  PRIVATE quire_cli quire_engine quire_model quire_cuda_loader quire_cuda_device quire_kernels_cuda_peak
    quire_kernels_reference CUDA::cublas)
target_compile_options(gpu_bench PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0>")  # None of its host code is timed.
set_target_properties(gpu_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
