add_subdirectory(regex)
add_subdirectory(schema)
add_subdirectory(json)
add_subdirectory(cfg)

quire_library(grammar
  SOURCES compile.cpp constraint.cpp grammar_cache.cpp masks.cpp matcher.cpp parser.cpp vocabulary.cpp
  PUBLIC quire_cfg quire_json_grammar)
