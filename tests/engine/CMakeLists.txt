quire_device_test(engine
  SOURCES adapters_test.cpp determinism_test.cpp engine_test.cpp grammar_test.cpp hybrid_test.cpp
    live_control_test.cpp pooling_test.cpp run_ahead_test.cpp tokens_test.cpp
  LIBRARIES quire_engine quire_grammar quire_backend)
set_property(TEST engine PROPERTY COST 100)  # It takes longest, so it starts first.

# A simulated GPU is slow, and the kernels' own tests cover chunks and page sizes. This one compares a batch's
# decodes with their recomputation as prompts.
if(QUIRE_CUDA)
  set_property(TEST engine_hopper PROPERTY ENVIRONMENT GTEST_FILTER=Hopper/*AfterPreemption*)
endif()
