quire_library(regex
  SOURCES
    alphabet.cpp char_set.cpp derivatives.cpp dfa.cpp dfa_builder.cpp minimize.cpp read_regex.cpp regex.cpp
    scanner.cpp syntax.cpp terms.cpp unicode.cpp
  PUBLIC quire_base
  PRIVATE deps::pcre2 deps::utf8proc)
