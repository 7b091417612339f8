quire_library(sampling
  SOURCES grammar.cpp ngram_lookup.cpp sampler.cpp thinking_budget.cpp
  PUBLIC quire_base
  PRIVATE deps::xgrammar)
