# The option QUIRE_LOCAL: compile only what this machine can use. cuda.cmake reads it too.

option(QUIRE_LOCAL "Build for this machine alone: one instruction set, and CUDA only if there is a GPU" OFF)
if(NOT QUIRE_LOCAL)
  return()
endif()

# Highway picks the instruction set that it would have picked at run time, so speed and bits stay the same.
try_run(probe_status probe_compiled SOURCES ${CMAKE_CURRENT_LIST_DIR}/local/best_target.cpp NO_CACHE
  LINK_LIBRARIES hwy::hwy COMPILE_OUTPUT_VARIABLE probe_log RUN_OUTPUT_STDOUT_VARIABLE local_target)
if(NOT probe_compiled OR NOT probe_status EQUAL 0)
  message(FATAL_ERROR "Cannot tell this CPU's instruction set; try the preset release.\n${probe_log}")
endif()
message(STATUS "CPU kernels (QUIRE_LOCAL): ${local_target} alone")
target_compile_definitions(hwy::hwy INTERFACE HWY_BASELINE_TARGETS=HWY_${local_target} HWY_COMPILE_ONLY_STATIC)

# The program has no other kernels to fall back on, so it must refuse another CPU and must not be shipped.
add_library(quire_cpu_check OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/local/cpu_check.cpp)
target_link_libraries(quire_cpu_check PRIVATE hwy::hwy)
install(CODE [[message(FATAL_ERROR "This build is for one machine alone. Run `cmake --preset release` first.")]]
  ALL_COMPONENTS)
