# libquire_engine.so, which other programs know as Quire::engine. It is linked from the program's own objects.
add_library(quire_shared SHARED logging.cpp text_codec.cpp)
target_link_libraries(quire_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,quire_engine> quire_hub quire_text)
target_include_directories(quire_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(quire_shared INTERFACE cxx_std_20)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(quire_shared PRIVATE LINKER:--no-undefined,--version-script=${exports})

# The structs of engine.h may grow in any release, so each release has a library name of its own.
set_target_properties(quire_shared PROPERTIES
  OUTPUT_NAME quire_engine EXPORT_NAME engine SOVERSION ${PROJECT_VERSION} LINK_DEPENDS ${exports})
