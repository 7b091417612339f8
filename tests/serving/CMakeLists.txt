quire_test(serving SOURCES choice_decoder_test.cpp request_test.cpp response_store_test.cpp LIBRARIES quire_serving)
