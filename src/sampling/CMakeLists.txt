quire_library(sampling SOURCES sampler.cpp thinking_budget.cpp token_filter.cpp PUBLIC quire_base)
