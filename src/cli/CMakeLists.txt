# The options are a library, so that they can be tested alone.
quire_library(cli
  SOURCES bindings.cpp command_line.cpp config_file.cpp help.cpp json_options.cpp llama_flags.cpp options.cpp
    settings.cpp spelling.cpp suggestions.cpp vllm_flags.cpp yaml_config.cpp
  PUBLIC quire_serving
  PRIVATE quire_server CLI11::CLI11 deps::yaml)
set_property(SOURCE command_line.cpp PROPERTY COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")

add_executable(quire bench.cpp bench_limits.cpp main.cpp terminal/answer.cpp terminal/chat.cpp terminal/generate.cpp
  terminal/line_editor.cpp terminal/model_client.cpp terminal/server_client.cpp)
target_link_libraries(quire PRIVATE quire_batch quire_cli quire_hub quire_model quire_server CURL::libcurl deps::edit)
set_target_properties(quire PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
quire_unite(quire)
