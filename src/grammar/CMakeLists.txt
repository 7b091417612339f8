add_subdirectory(regex)
add_subdirectory(schema)
add_subdirectory(cfg)

quire_library(grammar SOURCES grammar.cpp PUBLIC quire_base PRIVATE deps::xgrammar)

# From a request's schema or regex to a Grammar. The engine needs none of it.
quire_library(constraints
  SOURCES compile_pool.cpp compile_worker.cpp grammar_cache.cpp schema.cpp structural_tag.cpp
  PUBLIC quire_grammar)
quire_unite(quire_constraints)
add_subdirectory(json)
quire_library(matcher
  SOURCES compile.cpp masks.cpp matcher.cpp parser.cpp vocabulary.cpp
  PUBLIC quire_cfg quire_json_grammar)
quire_unite(quire_matcher)
