add_library(fuzz_targets OBJECT calls.cpp configs.cpp gguf.cpp grammars.cpp harness.cpp requests.cpp text.cpp weights.cpp)
quire_unite(fuzz_targets)
set(libraries quire_cli quire_api quire_serving quire_chat quire_engine quire_grammar quire_cfg quire_json_grammar quire_schema quire_formats quire_numbers quire_regex quire_model quire_checkpoint quire_text quire_model_files)
if(CMAKE_CXX_FLAGS MATCHES fuzzer)
  # As mere files they do not bring in the kernels, which are slow to compile and never called.
  # That needs QUIRE_UNITY off, so that the linker can leave out each source that calls them.
  list(TRANSFORM libraries REPLACE .+ $<TARGET_FILE:\\0>)
  list(APPEND libraries quire_tensor deps::pcre2 deps::sentencepiece deps::utf8proc deps::yaml deps::zip)
  target_sources(fuzz_targets PRIVATE ../../src/server/cors.cpp ../../src/server/hosts.cpp)  # All that options need of the server.
  # The linker keeps these objects' copies of inline functions, which the tests' -O0 would make slow.
  target_compile_options(fuzz_targets PUBLIC -O1)
endif()
target_link_libraries(fuzz_targets PUBLIC ${libraries})

add_executable(fuzz_replay replay.cpp)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets)
add_dependencies(ctest_programs fuzz_replay)
add_test(NAME fuzz_replay COMMAND fuzz_replay ${CMAKE_CURRENT_SOURCE_DIR}/seeds)

# Only the preset `fuzz` can build this. In the others it is here for the linter.
add_executable(fuzz EXCLUDE_FROM_ALL fuzzer.cpp mutations.cpp)
target_link_libraries(fuzz PRIVATE fuzz_targets)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
