quire_library(maskbench SOURCES cases.cpp member_order.cpp PUBLIC quire_schema)

add_executable(maskbench main.cpp)
target_link_libraries(maskbench PRIVATE quire_maskbench quire_grammar quire_text)
set_target_properties(maskbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
