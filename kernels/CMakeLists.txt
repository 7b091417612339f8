quire_library(kernels SOURCES element.cpp PRIVATE hwy::hwy)

add_subdirectory(cpu)

if(QUIRE_CUDA)
  add_subdirectory(cuda)
endif()

if(QUIRE_TESTS OR (QUIRE_CUDA AND QUIRE_ENGINE))
  add_subdirectory(reference)
endif()
