quire_device_test(backend
  SOURCES backend_test.cpp cpu_backend_test.cpp experts_test.cpp turns_test.cpp
  LIBRARIES quire_model quire_kernels_reference)
