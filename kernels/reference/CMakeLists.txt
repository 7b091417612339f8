quire_library(kernels_reference SOURCES attention.cpp layers.cpp operator.cpp sampling.cpp PUBLIC quire_kernels)
