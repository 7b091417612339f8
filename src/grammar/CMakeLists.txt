quire_library(grammar SOURCES grammar.cpp PUBLIC quire_base PRIVATE deps::xgrammar)
