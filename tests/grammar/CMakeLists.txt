add_subdirectory(regex)
add_subdirectory(schema)
add_subdirectory(json)
add_subdirectory(cfg)

quire_test(grammar SOURCES matcher_test.cpp LIBRARIES quire_grammar)
