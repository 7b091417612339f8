// Splits the time of an engine's steps by kernel. An engine without a profiler runs none of this.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "backend/backend.h"

namespace quire {

enum class Kernel {
  kQkvGemm,
  kOutputGemm,
  kGateUpGemm,
  kDownGemm,
  kOtherGemms,
  kExperts,
  kAttention,
  kGatedDelta,
  kNorms,
  kLmHead,
  kSampling,      // On CUDA it counts as kLmHead, as the two are queued by one call.
  kRestOfStep,    // The embedding, biases and gates, and on the CPU planning and the profiler itself.
  kBetweenSteps,  // All that the engine does outside this backend, such as scheduling and drafting.
};

// Time, and the least work that it stands for: weights, keys and values read once, and multiply-adds.
struct Cost {
  std::chrono::nanoseconds time{};
  double bytes = 0;
  double float_operations = 0;
  double int8_operations = 0;

  Cost& operator+=(const Cost& other);
};

struct Profile {
  std::int64_t steps = 0;
  std::int64_t rows = 0;
  std::array<Cost, static_cast<int>(Kernel::kBetweenSteps) + 1> costs;

  Cost& operator[](Kernel kernel) { return costs[static_cast<int>(kernel)]; }
};

// Profiles the next model that its own thread loads, so that the public options need not know of it. It
// must outlive that model. It and its profiles may be touched only while the engine is idle.
class Profiler {
 public:
  // In a decode, every row has logits. Decodes count until the first step with a prompt that follows one.
  enum class Steps { kAll, kDecodes };

  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  // The profiler that waits for a model on this thread, if one does. It then waits no longer.
  static Profiler* claim();

  // The backend that `make` gives for the program, made to report here. No step of it may run ahead.
  using MakeBackend = std::function<std::unique_ptr<Backend>(const BackendOptions&)>;
  std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options, bool on_cuda,
                                        const MakeBackend& make);

  // Adds steps to `profile` from now on. The wait for the first of them does not count.
  void record(Profile& profile, Steps steps);

 private:
  class TimedBackend;

  Profile* profile_ = nullptr;
  Steps steps_ = Steps::kAll;
  bool has_counted_ = false;
  std::optional<std::chrono::steady_clock::time_point> last_step_end_;
};

}  // namespace quire
