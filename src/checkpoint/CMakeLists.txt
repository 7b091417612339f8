# The CUDA module needs only this.
quire_library(tensor SOURCES quantize.cpp tensor.cpp PUBLIC quire_base quire_kernels PRIVATE hwy::hwy)
set_property(SOURCE quantize.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # Highway includes it again.

quire_library(checkpoint
  SOURCES dummy_weights.cpp meta_weights.cpp module_weights.cpp pickle.cpp safetensors.cpp stored_tensor.cpp tensor_table.cpp
    torch_file.cpp weight_files.cpp zip_archive.cpp
    gguf/gguf_weights.cpp gguf/tensor_names.cpp gguf/types.cpp
    quantized/quantization_config.cpp quantized/quantized_weights.cpp quantized/row_major_formats.cpp
    quantized/stored_matrix.cpp quantized/transposed_formats.cpp
  PUBLIC quire_model_files quire_tensor
  PRIVATE deps::zip)
