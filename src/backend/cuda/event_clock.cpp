#include "backend/cuda/event_clock.h"

namespace quire::cuda {

void EventClock::run(const std::function<void()>& queue_work) {
  const Graph graph = record_graph(stream_, [&] {
    mark();
    queue_work();
  });
  graphs_.push_back(make_ready(graph, stream_));
  check(cudaGraphLaunch(graphs_.back().get(), stream_), "launch a graph");
}

void EventClock::end_lap(std::chrono::nanoseconds& total) { laps_.push_back({mark(), &total}); }

void EventClock::add_laps() {
  for (const auto& [end, total] : laps_) {
    const std::chrono::duration<double> lap(events_[end].seconds_since(events_[end - 1]));
    *total += std::chrono::round<std::chrono::nanoseconds>(lap);
  }
  graphs_.clear();
  laps_.clear();
  used_events_ = 0;
}

// Without the flag, a captured event only orders streams, and has no time.
std::size_t EventClock::mark() {
  if (used_events_ == events_.size()) events_.emplace_back();
  check(cudaEventRecordWithFlags(events_[used_events_].get(), stream_, cudaEventRecordExternal),
        "record an event");
  return used_events_++;
}

}  // namespace quire::cuda
