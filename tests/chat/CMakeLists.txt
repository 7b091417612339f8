quire_test(chat SOURCES output_parser_test.cpp LIBRARIES quire_chat)
