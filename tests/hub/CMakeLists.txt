quire_test(hub SOURCES requests_test.cpp LIBRARIES quire_hub)
