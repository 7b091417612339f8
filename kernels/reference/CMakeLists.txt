quire_library(kernels_reference
  SOURCES attention.cpp encoder.cpp experts.cpp gated_delta.cpp layers.cpp lora.cpp operator.cpp random_quantized.cpp
    sampling.cpp widen.cpp
  PUBLIC quire_kernels)
