include(openapi.cmake)
include(page.cmake)

quire_library(server
  SOURCES api_keys.cpp connection_threads.cpp cors.cpp openapi.cpp page.cpp routes.cpp server.cpp stop_signal.cpp
  PUBLIC quire_api
  PRIVATE deps::httplib OpenSSL::Crypto)
set_property(SOURCE routes.cpp PROPERTY COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
