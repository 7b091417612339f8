# Writes openapi.json as the literal that openapi.cpp includes: while configuring, like the page's files.

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS openapi.json)
file(READ openapi.json document)
string(REPLACE "@PROJECT_VERSION@" ${PROJECT_VERSION} document "${document}")
file(CONFIGURE OUTPUT openapi.inc CONTENT "R\"json(@document@)json\"  // NOLINT\n" @ONLY)
set_property(SOURCE openapi.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
