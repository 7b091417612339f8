# Options and file formats are a library, so that they can be tested alone.
quire_library(cli
  SOURCES batch_input.cpp batch_output.cpp batch_row.cpp config_file.cpp options.cpp prompt.cpp row_reader.cpp
  PUBLIC quire_api quire_base
  PRIVATE quire_text)

add_executable(quire batch.cpp bench.cpp bench_limits.cpp command_line.cpp generate.cpp main.cpp)
target_link_libraries(quire PRIVATE quire_cli quire_model quire_server CLI11::CLI11)
target_compile_definitions(quire PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")
set_target_properties(quire PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
