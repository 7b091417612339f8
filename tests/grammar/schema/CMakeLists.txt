quire_test(numbers SOURCES numbers_test.cpp LIBRARIES quire_numbers)
