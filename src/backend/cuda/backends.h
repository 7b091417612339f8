#pragma once

#include <memory>

#include "backend/cuda/entry.h"
#include "backend/cuda/peers.h"
#include "backend/cuda/step_style.h"

namespace quire::cuda {

// A backend on one GPU, with what StepTuning needs of it. It tunes its own steps unless it is one of several
// ranks, which must all run the same trials.
class GpuBackend : public StreamBackend {
 public:
  virtual bool can_overlap() const = 0;
  virtual std::string gemm_choices() const = 0;

  // Once there is a cache. It records the graph of `graph_rows` anew, and none may run before that.
  virtual void set_style(int graph_rows, const StepStyle& style) = 0;
};

// With `peers` it is one rank, which stays on that rank's thread: `spec` then has its own heads
// and MLP columns but the whole vocabulary, weights come already cut, and only the first rank has results.
std::unique_ptr<GpuBackend> make_gpu_backend(const BackendSpec& spec, std::unique_ptr<Peers> peers = nullptr);

// On spec.ranks GPUs.
std::unique_ptr<Backend> make_parallel_backend(const BackendSpec& spec);

}  // namespace quire::cuda
