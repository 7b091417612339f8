# Unoptimized kernels would make the tests under a sanitizer take too long.
add_compile_options("$<$<AND:$<CONFIG:Sanitize>,$<COMPILE_LANGUAGE:CXX>>:-O1>")

# Highway includes a source again for each instruction set, and a kernel spends its time in its own templates.
set(QUIRE_UNITY OFF)

quire_library(kernels SOURCES element.cpp quantized_matrix.cpp scheme.cpp PRIVATE hwy::hwy)

add_subdirectory(cpu)

if(QUIRE_CUDA)
  add_subdirectory(cuda)
endif()

if(QUIRE_TESTS OR (QUIRE_CUDA AND QUIRE_ENGINE))
  add_subdirectory(reference)
endif()
