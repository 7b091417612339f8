quire_test(api
  SOURCES block_writer_test.cpp pooling_test.cpp reply_test.cpp request_test.cpp tools_test.cpp translation_test.cpp
  LIBRARIES quire_api)
