cmake_minimum_required(VERSION 3.26)
project(Quire VERSION 0.1.0 LANGUAGES CXX)

option(QUIRE_ENGINE "Build the engine and the program, and not only the attention library" ON)
option(QUIRE_TESTS "Build the tests" OFF)
option(QUIRE_UNITY "Compile several sources as one where that saves much time" OFF)
option(QUIRE_WERROR "Treat warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)

add_subdirectory(kernels)
add_subdirectory(src/attention)
include(cmake/install.cmake)
if(NOT QUIRE_ENGINE)
  return()
endif()

add_subdirectory(src)
include(cmake/install_engine.cmake)
include(cmake/archive.cmake)

if(QUIRE_TESTS)
  # Seconds for each test. `ctest --preset` ignores this, so CMakePresets.json repeats it.
  set(DART_TESTING_TIMEOUT 900)
  include(CTest)
  add_subdirectory(python)
  add_subdirectory(tests)
  add_subdirectory(tools/maskbench)
  if(QUIRE_CUDA)
    add_subdirectory(tools/gpu_bench)
  endif()
endif()
