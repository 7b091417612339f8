// Times a step's ops on a GPU. Many kernels are shorter than their launch, so events between plain launches
// would time the host. The ops and the events go into a graph instead, which is made for one use.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "backend/cuda/graph_timer.h"
#include "backend/cuda/graphs.h"

namespace quire::cuda {

class EventClock {
 public:
  explicit EventClock(cudaStream_t stream) : stream_(stream) {}

  // Starts a lap, and launches what `queue_work` queues. That calls end_lap after each part of the work.
  void run(const std::function<void()>& queue_work);
  void end_lap(std::chrono::nanoseconds& total);

  // Adds each lap since the last call to its total. The work must have finished.
  void add_laps();

 private:
  struct Lap {
    std::size_t end;  // In events_. It starts at the event before.
    std::chrono::nanoseconds* total;
  };

  std::size_t mark();

  cudaStream_t stream_;
  std::vector<TimedEvent> events_;
  std::size_t used_events_ = 0;
  std::vector<Lap> laps_;
  std::vector<ReadyGraph> graphs_;
};

}  // namespace quire::cuda
