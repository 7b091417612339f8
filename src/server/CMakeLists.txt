include(page.cmake)

quire_library(server
  SOURCES connection_threads.cpp page.cpp server.cpp stop_signal.cpp
  PUBLIC quire_api
  PRIVATE deps::httplib OpenSSL::Crypto)
