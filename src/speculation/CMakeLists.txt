quire_library(speculation SOURCES ngram_proposer.cpp PUBLIC quire_base)
