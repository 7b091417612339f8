quire_test(api SOURCES answer_parser_test.cpp reply_test.cpp request_test.cpp tools_test.cpp LIBRARIES quire_api)
quire_test(other_apis SOURCES block_format_test.cpp translation_test.cpp LIBRARIES quire_api)
quire_unite(api_test)
quire_unite(other_apis_test)
