quire_library(program SOURCES folds.cpp host_data.cpp page_plan.cpp PUBLIC quire_tensor)
quire_library(backend
  SOURCES cpu/arena.cpp cpu/cpu_backend.cpp cpu/limits.cpp cpu/ops.cpp cpu/state_slots.cpp profiler.cpp turns.cpp
  PUBLIC quire_program quire_cuda_loader
  PRIVATE quire_kernels_cpu)
