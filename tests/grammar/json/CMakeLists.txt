quire_test(json_grammar SOURCES examples_test.cpp property_test.cpp LIBRARIES quire_matcher)
quire_unite(json_grammar_test)
