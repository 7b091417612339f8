// Runs whole steps of the loaded model in each StepStyle, and keeps what is faster and gives the same bits.
#pragma once

#include <functional>
#include <string>

#include "backend/backend.h"
#include "backend/cuda/step_style.h"

namespace quire::cuda {

// Of BackendOptions::kernel_tuning_seconds. The GEMMs get the rest.
inline constexpr double kStepTuningShare = 0.4;

struct StepTuning {
  const Program& program;  // Of the first rank.
  const BackendOptions& options;
  CacheSize cache;  // It is still unused: trials overwrite all but its last page and its last slot.
  bool can_overlap = false;
  std::string kernels;  // Names those that the steps launch. With other kernels, the trials are run again.
  std::function<void(int graph_rows, const StepStyle&)> set_style;
};

// Ends by setting the style of every graph, and that of kNoGraph.
void tune_steps(Backend& backend, const StepTuning& tuning);

}  // namespace quire::cuda
