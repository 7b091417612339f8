quire_test(numbers SOURCES numbers_test.cpp LIBRARIES quire_numbers)
quire_test(formula SOURCES formula_property_test.cpp formula_test.cpp LIBRARIES quire_schema)
quire_test(maskbench SOURCES maskbench_test.cpp LIBRARIES quire_maskbench)
