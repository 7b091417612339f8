quire_library(regex SOURCES char_set.cpp PUBLIC quire_base)
