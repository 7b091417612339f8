# Finds the libraries. tools/setup puts them in .deps; a packager may supply them any other way.

# pip may build in a clone of its own, where no one has run the script.
if(SKBUILD AND QUIRE_ENGINE AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/setup COMMAND_ERROR_IS_FATAL ANY)
endif()

if(EXISTS ${PROJECT_SOURCE_DIR}/.deps)
  file(REAL_PATH ${PROJECT_SOURCE_DIR}/.deps deps)
  list(PREPEND CMAKE_PREFIX_PATH ${deps})
  # These libraries need the libstdc++ beside them, which is newer than the compiler's.
  link_directories(${deps}/lib)
elseif(SKBUILD AND NOT QUIRE_ENGINE)
  # The attention library needs only Highway.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/python/install_highway.py ${PROJECT_BINARY_DIR}/highway
    COMMAND_ERROR_IS_FATAL ANY)
  list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_BINARY_DIR}/highway)
endif()

find_package(Threads REQUIRED)
find_package(hwy REQUIRED)
# Highway compiles each kernel once for every instruction set that is left: SSE2, AVX2, and AVX-512 plain, with
# VNNI and with BF16 on x86, and NEON on Arm. Tiles are arrays of registers, which SVE does not allow.
target_compile_definitions(hwy::hwy INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_NEON_BF16)")
include(${CMAKE_CURRENT_LIST_DIR}/local.cmake)

if(NOT QUIRE_ENGINE)
  return()
endif()

find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(spdlog REQUIRED)
find_package(ZLIB REQUIRED)

# Defines deps::NAME for a library whose own CMake package is missing or unfit: cpp-httplib's forces
# OpenSSL and zstd on, and sentencepiece's holds an absolute path.
function(quire_find name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;LIBRARY" "")
  add_library(deps::${name} INTERFACE IMPORTED GLOBAL)
  find_path(${name}_INCLUDE_DIR ${arg_HEADER} REQUIRED)
  target_include_directories(deps::${name} INTERFACE ${${name}_INCLUDE_DIR})
  if(arg_LIBRARY)
    find_library(${name}_LIBRARY ${arg_LIBRARY} REQUIRED)
    target_link_libraries(deps::${name} INTERFACE ${${name}_LIBRARY})
  endif()
endfunction()

quire_find(edit HEADER histedit.h LIBRARY edit)
quire_find(httplib HEADER httplib.h)
quire_find(pcre2 HEADER pcre2.h LIBRARY pcre2-8)
quire_find(sentencepiece HEADER sentencepiece_processor.h LIBRARY sentencepiece)
quire_find(utf8proc HEADER utf8proc.h LIBRARY utf8proc)
quire_find(xxhash HEADER xxhash.h LIBRARY xxhash)
quire_find(yaml HEADER yaml-cpp/yaml.h LIBRARY yaml-cpp)
quire_find(zip HEADER zip.h LIBRARY zip)
