quire_library(sampling SOURCES sampler.cpp thinking_budget.cpp PUBLIC quire_base)
