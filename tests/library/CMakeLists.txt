quire_test(library SOURCES text_codec_test.cpp LIBRARIES quire_shared)
target_include_directories(library_test PRIVATE ${PROJECT_SOURCE_DIR})

# Only so that the linter has commands for them: the tests build them against an installed prefix.
add_library(linking_programs OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/ask.cpp
  ${PROJECT_SOURCE_DIR}/examples/cpp/search.cpp start_cuda/main.cpp)
target_link_libraries(linking_programs PRIVATE quire_headers)
