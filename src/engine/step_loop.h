#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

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

  // What can be done while no step runs.
  class Halted {
   public:
    // Trusts nothing that the device holds for requests: their pages, the prefix cache, the adapters' slots.
    virtual void forget_device() = 0;

    // Of the weights that have been written.
    virtual void set_fingerprint(std::string fingerprint) = 0;

   protected:
    ~Halted() = default;
  };

  // The names of the adapters that have sequences of each kind.
  struct AdapterUse {
    std::set<std::string> running;
    std::set<std::string> waiting;
  };

  explicit StepLoop(LoadedModel model) : StepLoop(std::move(model), Timing()) {}
  StepLoop(LoadedModel model, const Timing& timing);
  ~StepLoop();

  // Queues a request that has passed check_request, unless its adapter is unknown. `watcher` may be called
  // before this returns, and must outlive the handle.
  RequestHandle submit(Request request, OutputConstraints constraints = {},
                       RequestWatcher* watcher = nullptr);

  // The same, after check_pooling_request.
  RequestHandle pool(PoolingRequest request, RequestWatcher* watcher = nullptr);

  // Each choice that has not ended does so with kAbort.
  void abort_requests();

  // Running sequences keep their pages.
  void reset_prefix_cache();

  // These three are for LiveControl. After the first, only requests that have begun run, and the result is
  // ready when they have ended. After the second none does, and `work` has been done on the loop's thread.
  // The third lets all run or none, and does not wait.
  std::future<void> drain();
  void halt(const std::function<void(Halted&)>& work);
  void set_running(bool runs);

  const LoadedModel& model() const;
  const EngineInfo& info() const { return model().info; }
  EngineStats stats() const;
  AdapterUse adapter_use() const;
  // Entry n counts the drafts of which n tokens were accepted.
  std::vector<std::int64_t> drafts_by_accepted_tokens() const;
  std::int64_t late_masks() const;  // The rows that have sat a step out.
  PageMap page_map(int max_bins) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace quire
