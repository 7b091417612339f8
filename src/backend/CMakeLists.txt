quire_library(backend
  SOURCES cpu/arena.cpp cpu/cpu_backend.cpp cpu/limits.cpp profiler.cpp
  PUBLIC quire_base quire_kernels quire_cuda_loader
  PRIVATE quire_kernels_cpu)
