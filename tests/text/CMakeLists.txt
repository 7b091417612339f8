quire_test(text SOURCES loading_test.cpp streaming_test.cpp LIBRARIES quire_text)

add_executable(text_driver driver.cpp)
target_link_libraries(text_driver PRIVATE quire_text)
