#pragma once

#include <memory>
#include <optional>

#include "cache/page_map.h"
#include "engine/loaded_model.h"
#include "engine/output_constraints.h"
#include "engine/request_handle.h"
#include "quire/engine.h"

namespace quire {

// A loaded model and the thread that schedules and runs its steps. Quire's own front ends use this directly,
// and the public Engine is a thin layer over it. All member functions may be called from any thread.
class StepLoop {
 public:
  // None changes a result. Only tests give them.
  struct Timing {
    // How many steps the loop runs ahead, 0 or 1. It is 1 on a GPU and 0 on the CPU, and always 0 with
    // speculation.
    std::optional<int> depth;
    std::chrono::microseconds mask_patience{3000};  // The most that a step waits for grammar masks.
    std::chrono::microseconds mask_delay{0};        // Added to each mask, to make it late.
  };

  explicit StepLoop(LoadedModel model) : StepLoop(std::move(model), Timing()) {}
  StepLoop(LoadedModel model, const Timing& timing);
  ~StepLoop();

  // Queues a request that has passed check_request. `watcher` may be called before this returns, and
  // must outlive the handle.
  RequestHandle submit(Request request, OutputConstraints constraints = {},
                       RequestWatcher* watcher = nullptr);

  // The same, after check_pooling_request.
  RequestHandle pool(PoolingRequest request, RequestWatcher* watcher = nullptr);

  const EngineInfo& info() const;
  EngineStats stats() const;
  std::int64_t late_masks() const;  // The rows that have sat a step out.
  PageMap page_map(int max_bins) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace quire
