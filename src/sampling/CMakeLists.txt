quire_library(sampling SOURCES ngram_lookup.cpp sampler.cpp PUBLIC quire_base)
