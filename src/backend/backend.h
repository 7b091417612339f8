// Runs one Program. A backend owns memory, layouts, threads and streams.
//
// All calls come from one thread at a time, though loading and stepping may use different ones.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backend/batch.h"
#include "backend/program.h"
#include "checkpoint/tensor.h"

namespace quire {

// On CUDA, whose kernels are preferred. They are as --matmul-backend and --attention-backend say.
enum class GemmPreference { kAuto, kQuire, kCublasLt };
enum class AttentionPreference { kAuto, kMma, kWgmma };

// The time of each part of a step.
struct StepTimes {
  std::vector<std::chrono::nanoseconds> ops;  // One for each of the program's.
  std::chrono::nanoseconds lm_head{};
  std::chrono::nanoseconds sampling{};  // On CUDA it counts as lm_head.
  std::int64_t expert_bytes = 0;        // Of the experts that its rows chose, which only the backend knows.
};

class Seat;

struct BackendOptions {
  int max_context = 0;    // No sequence is longer.
  int max_step_rows = 0;  // No batch has more rows.
  int max_step_slices = 0;
  int threads = 1;
  Seat* seat = nullptr;  // If other models take turns on the same threads.

  // These matter only on CUDA.
  double gpu_memory_utilization = 1;
  GemmPreference gemms = GemmPreference::kAuto;
  AttentionPreference attention = AttentionPreference::kAuto;
  bool deterministic = true;
  bool enforce_eager = false;
  double kernel_tuning_seconds = 0;
  bool beside_generation = false;  // It pools, and so gives way sooner, at some cost in speed.

  // If set, each step has added its times here when wait() returns. No step may then run ahead. On CUDA it
  // needs one GPU, and steps take far longer than they report.
  StepTimes* times = nullptr;
};

// Of one device, the fullest.
struct MemoryUse {
  std::int64_t page_bytes = 0;           // Of one page over all layers.
  std::int64_t default_cache_bytes = 0;  // For a user who names no size. It may be less than a page.
  std::string account;                   // Why it is no more, for an error message.
  std::int64_t state_bytes = 0;          // Of one slot of recurrent state over all layers.
};

struct CacheSize {
  int pages = 0;
  int context = 0;  // No sequence is longer.
  int states = 0;   // Slots of recurrent state.
};

// What a backend keeps on its device. Less than all of it leaves the memory to other programs.
struct Residence {
  enum class Weights {
    kOnDevice,
    kOnHost,   // They come back as they were. On the CPU they stay where they are.
    kDropped,  // They come back as zeros.
  };

  Weights weights = Weights::kOnDevice;
  bool has_cache = true;  // Pages and recurrent state. They come back as allocate_cache() leaves them.

  bool operator==(const Residence&) const = default;
};

class WeightSink {
 public:
  virtual ~WeightSink() = default;

  // Fills a weight in place, or one expert of it, which may happen again between steps. `whole` is all of
  // that, as parts to stack: the backend takes what its WeightDecl says, and keeps no reference.
  virtual void write(WeightId weight, int expert, std::span<const Tensor> whole) = 0;
};

class Backend : public WeightSink {
 public:
  // The hardware and libraries that decide the bits of a result, such as "CPU (AVX2)".
  virtual std::string description() const = 0;

  // Loading is write() for each weight, and then these three in turn.

  // Chooses kernels for the weights, and takes all memory but the cache's.
  virtual void prepare() = 0;

  virtual MemoryUse memory() const = 0;

  // The last page starts as zeros. An encoder's pages have no bytes, and it gets none.
  virtual void allocate_cache(const CacheSize& size) = 0;

  // After loading, and with no step in flight. write() needs the weights on the device, and a step needs
  // everything. If memory is short it fails, and leaves the backend as it was.
  virtual void reside(const Residence& residence) = 0;

  // A step is these three in turn, but forward() may come before the wait() of the step before. On a GPU the
  // first two return before their work is done. Neither keeps a reference to its argument.

  // Runs the ops.
  virtual void forward(const Batch& batch) = 0;

  // Runs the LM head and samples. Logits are made for a bounded number of rows at a time. A program that
  // pools is given nothing to sample, and fetches its results.
  virtual void finish(const Sampling& sampling) = 0;

  // A result for each row of the last finish(), valid until the next.
  virtual std::span<const SampleResult> wait() = 0;

  // After wait(), the PooledRows of the last finish(), end to end and valid until the next.
  virtual std::span<const float> pooled() const = 0;
};

}  // namespace quire
