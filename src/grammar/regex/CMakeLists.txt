quire_library(regex SOURCES char_set.cpp dfa.cpp dfa_builder.cpp minimize.cpp PUBLIC quire_base PRIVATE deps::utf8proc)
