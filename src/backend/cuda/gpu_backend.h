#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/peers.h"
#include "backend/cuda/step_style.h"

namespace quire::cuda {

// A backend on one GPU, with what tuners and benchmarks need of it. It tunes its own steps unless it is one
// of several ranks, which must all run the same trials.
class GpuBackend : public Backend {
 public:
  virtual bool can_overlap() const = 0;
  virtual std::string gemm_choices() const = 0;

  // Once there is a cache. It records the graph of `graph_rows` anew, and none may run before that.
  virtual void set_style(int graph_rows, const StepStyle& style) = 0;

  // reside() in parts, each of which all ranks finish before the next. The first takes the memory that the
  // residence adds, and the second renews what points into it. Either may throw OutOfMemory, in a way that
  // keeps no other rank waiting. The last frees all else: what is given up or, with the old residence, what
  // was taken.
  virtual void reserve(const Residence& residence) = 0;
  virtual void renew_graphs(const Residence& residence) = 0;
  virtual void settle(const Residence& residence) = 0;
  virtual Residence residence() const = 0;

  // These queue a part of the last step again, which must not have been a graph. A graph can record them.
  virtual void repeat(const Op& op) = 0;
  virtual void repeat_head() = 0;  // With sampling.
  virtual cudaStream_t stream() const = 0;
};

// With `peers` it is one rank, which stays on that rank's thread. Only the first rank has results.
std::unique_ptr<GpuBackend> make_gpu_backend(const Program& program, const BackendOptions& options,
                                             std::unique_ptr<Peers> peers = nullptr);

// With a GPU for each program.
std::unique_ptr<Backend> make_parallel_backend(std::span<const Program> ranks, const BackendOptions& options);

}  // namespace quire::cuda
