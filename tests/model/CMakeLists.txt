quire_test(model
  SOURCES adapter_test.cpp build_test.cpp config_overrides_test.cpp config_test.cpp meta_config_test.cpp
  LIBRARIES quire_model quire_kernels_reference)
