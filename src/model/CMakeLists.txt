quire_library(model SOURCES key_balance.cpp llama.cpp tensors.cpp PUBLIC quire_backend quire_checkpoint)
