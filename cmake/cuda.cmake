# The option QUIRE_CUDA. It starts on if there is a CUDA 13 toolkit that works with the C++ compiler.

# These are the driver's devices, on Linux and in WSL. The choice is not cached, so another preset makes its own.
if(QUIRE_LOCAL AND NOT DEFINED QUIRE_CUDA AND NOT EXISTS /dev/nvidiactl AND NOT EXISTS /dev/dxg)
  message(STATUS "CUDA backend (QUIRE_CUDA): OFF, as this machine has no GPU")
  set(QUIRE_CUDA OFF)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()

set(cuda_works OFF)
if(NOT DEFINED QUIRE_CUDA)
  find_package(CUDAToolkit 13 QUIET)
  if(CUDAToolkit_FOUND)
    if(NOT DEFINED ENV{CUDACXX})
      set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})  # It need not be on PATH.
    endif()
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      set(cuda_works ON)
    endif()
  endif()
endif()
option(QUIRE_CUDA "Build the CUDA backend, libquire_cuda.so" ${cuda_works})
message(STATUS "CUDA backend (QUIRE_CUDA): ${QUIRE_CUDA}")
if(NOT QUIRE_CUDA)
  return()
endif()

find_package(CUDAToolkit 13 REQUIRED)
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# By default there is machine code for Ampere, Ada and Hopper, and the driver compiles PTX for anything newer.
# Code for Hopper and later comes from a PTX of its own, as compute_80 has no programmatic dependent launch. A target
# that makes no such launch sets the property QUIRE_ONE_PTX, and has nvcc's slow front end run only once.
set(CMAKE_CUDA_ARCHITECTURES OFF CACHE STRING "The GPU architectures to compile for, or OFF for the default")
option(QUIRE_BLACKWELL "Add machine code for sm_100 and sm_120 to the default architectures" OFF)
set(later_code sm_90)
if(QUIRE_BLACKWELL)
  string(APPEND later_code ,sm_100,sm_120)
endif()
set(from_80 "--generate-code=arch=compute_80,code=[compute_80,sm_80")
set(from_90 "--generate-code=arch=compute_90,code=[compute_90,${later_code}]")
set(one_ptx "$<BOOL:$<TARGET_PROPERTY:QUIRE_ONE_PTX>>")
set(default_code "$<${one_ptx}:${from_80},${later_code}]>$<$<NOT:${one_ptx}>:${from_80}];${from_90}>")
set(default_code "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:CUDA_ARCHITECTURES>>>:${default_code}>")
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)

# --fmad=false is the device's -ffp-contract=off. Kernels call the constexpr functions of kernels/*.h.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CUDA>:${default_code}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-lineinfo;-Xptxas=--warn-on-spills>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${QUIRE_WERROR}>>:--Werror=all-warnings>")
