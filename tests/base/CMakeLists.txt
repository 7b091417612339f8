quire_test(base SOURCES field_test.cpp files_test.cpp json_test.cpp machine_test.cpp LIBRARIES quire_base)
