# Writes the files of page/ as the entries that page.cpp includes. CMake runs again when one of them changes.
# This happens while configuring, since the linter reads page.cpp without building.

set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

file(GLOB page_files CONFIGURE_DEPENDS page/*.html page/*.css page/*.js page/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
set(entries "")
foreach(file IN LISTS page_files)
  cmake_path(GET file FILENAME name)
  cmake_path(GET file EXTENSION LAST_ONLY extension)
  set(path /page/${name})
  if(name STREQUAL index.html)
    set(path /)
  endif()
  file(READ ${file} hex HEX)
  string(REGEX REPLACE .. [[\\x\0]] bytes "${hex}")
  string(APPEND entries "{\"${path}\", {\"${type${extension}}\", \"${bytes}\"sv}},  // NOLINT\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@entries@" @ONLY)
set_property(SOURCE page.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
