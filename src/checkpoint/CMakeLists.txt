quire_library(checkpoint
  SOURCES dummy_weights.cpp families.cpp meta_config.cpp meta_weights.cpp
    model_config.cpp pickle.cpp positions.cpp safetensors.cpp stored_tensor.cpp tensor_table.cpp torch_file.cpp
    weight_files.cpp zip_archive.cpp
  PUBLIC quire_base quire_kernels
  PRIVATE deps::zip)
quire_unite(quire_checkpoint)
