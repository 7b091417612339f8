# Options and file formats are a library, so that they can be tested alone.
quire_library(cli
  SOURCES batch_input.cpp batch_output.cpp batch_resume.cpp batch_row.cpp bindings.cpp command_line.cpp
    config_file.cpp json_options.cpp options.cpp prompt.cpp spelling.cpp vllm_flags.cpp
    batch_columns.cpp batch_detect.cpp batch_table.cpp
    binary_formats.cpp byte_reader.cpp csv.cpp gzip.cpp line_reader.cpp
  PUBLIC quire_api quire_base
  PRIVATE quire_server quire_text CLI11::CLI11 ZLIB::ZLIB)
set_property(SOURCE command_line.cpp PROPERTY COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
quire_unite(quire_cli)

add_executable(quire batch.cpp bench.cpp bench_limits.cpp generate.cpp main.cpp)
target_link_libraries(quire PRIVATE quire_cli quire_model quire_server)
set_target_properties(quire PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
quire_unite(quire)
