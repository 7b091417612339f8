quire_test(chat SOURCES call_grammar_test.cpp formats_test.cpp output_parser_test.cpp LIBRARIES quire_chat)
