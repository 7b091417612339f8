# Compiler settings, and quire_library(), which makes one target of one folder.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The compiler must not fuse a multiply and an add in one loop and not in another: results would
# then depend on which loop a row happens to go through.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${QUIRE_WERROR}>>:-Werror>")

# quire_unite(TARGET) compiles several sources as one, as most of a source's time goes to the same templates of
# the libraries. So their file-local names must differ. GCC takes such sources for headers, hence the flag.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
function(quire_unite target)
  if(QUIRE_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

add_library(quire_headers INTERFACE)
target_include_directories(quire_headers INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

# quire_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...]) defines quire_NAME.
function(quire_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(quire_${name} STATIC ${arg_SOURCES})
  target_link_libraries(quire_${name} PUBLIC quire_headers ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  quire_unite(quire_${name})
endfunction()
