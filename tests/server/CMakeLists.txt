quire_test(server SOURCES capacity_test.cpp cors_test.cpp event_writer_test.cpp openapi_test.cpp LIBRARIES quire_server)
