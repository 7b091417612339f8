quire_test(grammar SOURCES grammar_test.cpp LIBRARIES quire_grammar)
