# The loader is in every build. Whatever links it also builds the module, if CUDA is on.
quire_library(cuda_loader SOURCES ../cuda_loader.cpp PRIVATE quire_base ${CMAKE_DL_LIBS})
target_compile_definitions(quire_cuda_loader PRIVATE QUIRE_LIBRARIES_FROM_PROGRAMS="${libraries_from_programs}")
if(NOT QUIRE_CUDA)
  target_compile_definitions(quire_cuda_loader PRIVATE QUIRE_CUDA_MODULE="")
  return()
endif()

quire_library(cuda_device SOURCES device.cpp graphs.cpp graph_timer.cpp unified_memory.cpp
  PUBLIC CUDA::cudart PRIVATE quire_base)
quire_library(cuda_gemms
  SOURCES blas.cpp gemm_kernels.cpp gemm_trials.cpp gemm_tuner.cpp gemms.cpp trial.cpp tuning_record.cpp weights.cpp
  PUBLIC quire_cuda_device quire_tensor CUDA::cublasLt PRIVATE quire_kernels_cuda ${CMAKE_DL_LIBS})
quire_library(cuda_ranks SOURCES peers.cpp rank_threads.cpp
  PUBLIC quire_cuda_device PRIVATE quire_kernels_cuda fmt::fmt ${CMAKE_DL_LIBS})

add_library(quire_cuda MODULE
  encoder_check.cpp entry.cpp event_clock.cpp experts.cpp experts_check.cpp fp8_inputs.cpp gated_delta_check.cpp
  gpu_backend.cpp kernel_checks.cpp limits.cpp lora_check.cpp lora_inputs.cpp ops.cpp parallel_backend.cpp
  resident_weights.cpp sampler.cpp self_test.cpp state_slots.cpp step_inputs.cpp step_tuner.cpp)
quire_unite(quire_cuda)
target_link_libraries(quire_cuda PRIVATE
  quire_cuda_gemms quire_cuda_ranks quire_kernels quire_kernels_cuda quire_kernels_cuda_peak quire_kernels_reference
  quire_program)
target_compile_definitions(quire_cuda PRIVATE QUIRE_NVCC_VERSION="${CMAKE_CUDA_COMPILER_VERSION}")
target_link_options(quire_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(quire_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_dependencies(quire_cuda_loader quire_cuda)
target_compile_definitions(quire_cuda_loader PRIVATE QUIRE_CUDA_MODULE="$<TARGET_FILE:quire_cuda>")
