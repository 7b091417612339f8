include(openapi.cmake)
include(page.cmake)

quire_library(server
  SOURCES
    admin_folder.cpp
    admin_routes.cpp
    admission.cpp
    api_keys.cpp
    capacity.cpp
    connection_threads.cpp
    cors.cpp
    event_writer.cpp
    exchange.cpp
    fair_pool.cpp
    get_routes.cpp
    hosts.cpp
    listener.cpp
    open_sockets.cpp
    openapi.cpp
    page.cpp
    page_state.cpp
    routes.cpp
    server.cpp
    tls.cpp
  PUBLIC quire_api
  PRIVATE deps::httplib OpenSSL::SSL)
set_property(SOURCE get_routes.cpp PROPERTY COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
set_property(SOURCE listener.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
