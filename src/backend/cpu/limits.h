#pragma once

#include <string>

#include "kernels/element.h"

namespace quire {

// The most that some threads of this machine can do in a second. A multiply-add is two operations.
struct CpuLimits {
  std::string instruction_set;
  int threads = 0;
  double read_bytes = 0;        // From main memory.
  double float_operations = 0;  // In the fastest instruction that a model of the dtype may use.
  double int8_operations = 0;
};

// From many short runs, on the CPU backend's kind of threads, memory and instructions. It takes a second or
// two, and up to 1 GiB meanwhile.
CpuLimits measure_cpu_limits(int threads, ElementType dtype);

}  // namespace quire
