quire_test(server SOURCES connection_threads_test.cpp cors_test.cpp openapi_test.cpp LIBRARIES quire_server)
