quire_test(sampling SOURCES grammar_test.cpp sampler_test.cpp LIBRARIES quire_sampling)
