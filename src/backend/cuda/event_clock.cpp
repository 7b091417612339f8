// A LapClock on a GPU. Many kernels are shorter than their launch, so events between plain launches would
// time the host. The operations and the events go into a graph instead, which is made for one use.
#include <vector>

#include "backend/cuda/entry.h"
#include "backend/cuda/graph_timer.h"
#include "backend/cuda/graphs.h"

namespace quire::cuda {
namespace {

class EventClock final : public LapClock {
 public:
  explicit EventClock(cudaStream_t stream) : stream_(stream) {}

  void run(const std::function<void()>& operations) override {
    const Graph graph = record_graph(stream_, [&] {
      mark();
      operations();
    });
    graphs_.push_back(make_ready(graph, stream_));
    check(cudaGraphLaunch(graphs_.back().get(), stream_), "launch a graph");
  }

  void end_lap() override { lap_ends_.push_back(mark()); }

  std::vector<std::chrono::nanoseconds> take_laps() override {
    std::vector<std::chrono::nanoseconds> laps;
    for (const std::size_t end : lap_ends_) {
      const std::chrono::duration<double> lap(events_[end].seconds_since(events_[end - 1]));
      laps.push_back(std::chrono::round<std::chrono::nanoseconds>(lap));
    }
    graphs_.clear();
    lap_ends_.clear();
    used_events_ = 0;
    return laps;
  }

 private:
  // Without the flag, a captured event only orders streams, and has no time.
  std::size_t mark() {
    if (used_events_ == events_.size()) events_.emplace_back();
    check(cudaEventRecordWithFlags(events_[used_events_].get(), stream_, cudaEventRecordExternal),
          "record an event");
    return used_events_++;
  }

  cudaStream_t stream_;
  std::vector<TimedEvent> events_;
  std::size_t used_events_ = 0;
  std::vector<std::size_t> lap_ends_;  // In events_. A lap starts at the event before its end.
  std::vector<ReadyGraph> graphs_;
};

}  // namespace
}  // namespace quire::cuda

quire::LapClock* quire_new_event_clock(const quire::Backend& backend) {
  using namespace quire::cuda;
  return new EventClock(static_cast<const StreamBackend&>(backend).stream());
}
