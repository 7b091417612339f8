file(GLOB families CONFIGURE_DEPENDS families/*.cpp)
list(TRANSFORM families REPLACE "^.*/(.+)\\.cpp$" "\\1()" OUTPUT_VARIABLE calls)
list(JOIN calls ", " family_calls)
list(JOIN calls ";\nFamily " family_declarations)
set(family_declarations "Family ${family_declarations};")
configure_file(families.h.in generated/model/families.h @ONLY)

quire_library(model
  SOURCES adapter.cpp adapter_config.cpp
    blocks/attention.cpp blocks/encoder.cpp blocks/experts.cpp blocks/gated_delta.cpp blocks/layer_inputs.cpp blocks/mlp.cpp
    blocks/pooler.cpp
    build.cpp cache_groups.cpp config.cpp config_overrides.cpp family.cpp gguf_layout.cpp key_balance.cpp meta_config.cpp
    partition.cpp positions.cpp pooler_config.cpp program_writer.cpp tensor_layout.cpp tensors.cpp ${families}
  PUBLIC quire_backend quire_checkpoint
  PRIVATE deps::pcre2)
target_include_directories(quire_model PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
set_target_properties(quire_model PROPERTIES UNITY_BUILD_BATCH_SIZE 20)
