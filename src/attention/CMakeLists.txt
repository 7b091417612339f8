add_library(quire_attention SHARED api.cpp arguments.cpp mindspore.cpp tensor.cpp ../base/machine.cpp)
target_include_directories(quire_attention INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(quire_attention PRIVATE quire_kernels_cpu_operator)
if(TARGET quire_kernels_cuda_operator)
  target_sources(quire_attention PRIVATE gpu.cpp)
  target_link_libraries(quire_attention PRIVATE quire_kernels_cuda_operator)
else()
  target_sources(quire_attention PRIVATE no_gpu.cpp)
endif()

# It is never unloaded, because its threads may outlive the caller's handle.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(quire_attention PRIVATE LINKER:--no-undefined,-z,nodelete,--version-script=${exports})

# build/python is the Python package as pip would install it, for the tests and the benchmark.
set(package ${PROJECT_BINARY_DIR}/python/quire_attention)
set_target_properties(quire_attention PROPERTIES
  SOVERSION 1 EXPORT_NAME attention LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${package}/lib)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/python/quire_attention/*.py)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
