quire_test(sampling SOURCES sampler_test.cpp LIBRARIES quire_sampling)
