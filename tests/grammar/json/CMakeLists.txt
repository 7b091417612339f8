quire_test(json_grammar SOURCES examples_test.cpp property_test.cpp LIBRARIES quire_grammar)
quire_unite(json_grammar_test)
