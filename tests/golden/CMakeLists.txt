add_library(instruction_set MODULE instruction_set.cpp)
target_link_libraries(instruction_set PRIVATE hwy::hwy)
