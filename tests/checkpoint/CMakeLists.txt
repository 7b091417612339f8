quire_test(checkpoint
  SOURCES torch_file_test.cpp weights_test.cpp
  LIBRARIES quire_checkpoint deps::zip)
quire_unite(checkpoint_test)
