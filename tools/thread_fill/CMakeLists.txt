add_executable(thread_fill main.cpp)
target_link_libraries(thread_fill PRIVATE quire_engine quire_kernels_cpu)
set_target_properties(thread_fill PROPERTIES OUTPUT_NAME thread-fill RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
