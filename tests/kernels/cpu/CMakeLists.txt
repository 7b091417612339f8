quire_test(cpu_kernels
  SOURCES attention_test.cpp encoder_test.cpp experts_test.cpp gated_delta_test.cpp layers_test.cpp lora_test.cpp
    quantized_test.cpp sampling_test.cpp thread_pool_test.cpp
  LIBRARIES quire_kernels_cpu quire_kernels_reference)
