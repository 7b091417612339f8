#pragma once

#include <string>

namespace quire {

// The most that some threads of this machine can do in a second. A multiply-add is two operations.
struct CpuLimits {
  std::string instruction_set;
  int threads = 0;
  double read_bytes = 0;  // From main memory.
  double float_operations = 0;
  double int8_operations = 0;
};

// The best of many short runs, on the CPU backend's kind of threads, memory and instructions. It takes
// about a second, and up to 1 GiB meanwhile.
CpuLimits measure_cpu_limits(int threads);

}  // namespace quire
