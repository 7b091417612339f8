quire_test(json_grammar SOURCES examples_test.cpp property_test.cpp LIBRARIES quire_grammar)
