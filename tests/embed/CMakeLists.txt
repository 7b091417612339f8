quire_test(embed SOURCES text_codec_test.cpp LIBRARIES quire_embed)
target_include_directories(embed_test PRIVATE ${PROJECT_SOURCE_DIR})

# Only so that the linter has commands for them: the tests build them against an installed prefix.
add_library(embedding_programs OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/ask.cpp start_cuda/main.cpp)
target_link_libraries(embedding_programs PRIVATE quire_headers)
