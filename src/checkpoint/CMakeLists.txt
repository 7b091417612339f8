quire_library(checkpoint
  SOURCES dummy_weights.cpp families.cpp hub.cpp hub_client.cpp model_config.cpp positions.cpp safetensors.cpp
  PUBLIC quire_base quire_kernels
  PRIVATE CURL::libcurl)
