#pragma once

namespace quire::cuda {

// Ways to close the gaps between a step's kernels. None changes a bit.
struct StepStyle {
  bool one_pass_norm = false;
  bool overlaps = false;    // Each kernel is a programmatic dependent launch.
  bool prefetches = false;  // Before its wait, a GEMM asks more of its weights into L2.
};

// In place of a graph's rows: all steps that are launched kernel by kernel.
inline constexpr int kNoGraph = 0;

}  // namespace quire::cuda
