# Unoptimized kernels would make the tests under a sanitizer take too long.
add_compile_options("$<$<AND:$<CONFIG:Sanitize>,$<COMPILE_LANGUAGE:CXX>>:-O1>")

quire_library(kernels SOURCES element.cpp quantized_matrix.cpp scheme.cpp PRIVATE hwy::hwy)

add_subdirectory(cpu)

if(QUIRE_CUDA)
  add_subdirectory(cuda)
endif()

if(QUIRE_TESTS OR (QUIRE_CUDA AND QUIRE_ENGINE))
  add_subdirectory(reference)
endif()
