quire_test(checkpoint
  SOURCES quantize_test.cpp torch_file_test.cpp weights_test.cpp
  LIBRARIES quire_checkpoint deps::zip hwy::hwy)

add_executable(matrix_driver matrix_driver.cpp)
target_link_libraries(matrix_driver PRIVATE quire_checkpoint)
