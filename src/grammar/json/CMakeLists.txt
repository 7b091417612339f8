quire_library(json_grammar
  SOURCES algebra.cpp choices.cpp count_values.cpp keywords.cpp prune.cpp recognizer.cpp repeats.cpp shapes.cpp spelling.cpp text_rule.cpp
  PUBLIC quire_schema)
quire_unite(quire_json_grammar)
