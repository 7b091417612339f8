quire_library(json_grammar
  SOURCES algebra.cpp bare_values.cpp choices.cpp count_values.cpp keywords.cpp member_kinds.cpp prune.cpp
    recognizer.cpp repeats.cpp respelling.cpp shapes.cpp spelling.cpp text_rule.cpp writable.cpp
  PUBLIC quire_schema)
