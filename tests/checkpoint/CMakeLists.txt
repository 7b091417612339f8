quire_test(checkpoint
  SOURCES meta_config_test.cpp model_config_test.cpp torch_file_test.cpp weights_test.cpp
  LIBRARIES quire_checkpoint deps::zip)
quire_unite(checkpoint_test)
