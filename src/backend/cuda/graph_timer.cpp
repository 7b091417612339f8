#include "backend/cuda/graph_timer.h"

#include <algorithm>
#include <vector>

#include "backend/cuda/graphs.h"

namespace quire::cuda {

TimedEvent::TimedEvent() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  event_.reset(event);
}

double TimedEvent::seconds_since(const TimedEvent& earlier) const {
  float milliseconds = 0;
  check(cudaEventSynchronize(get()), "run the timed work");
  check(cudaEventElapsedTime(&milliseconds, earlier.get(), get()), "read an event");
  return milliseconds / 1e3;
}

double GraphTimer::per_call(int copies, const std::function<void(int)>& call) const {
  call(0);  // A library may set itself up at its first call.
  const Graph graph = record_graph(stream_, [&] {
    for (int copy = 0; copy < copies; ++copy) call(copy);
  });
  const ReadyGraph calls = make_ready(graph, stream_);
  std::vector<double> times(rounds_);
  for (double& seconds : times) {
    // The first launch keeps the device busy while the host queues the rest.
    for (const TimedEvent* event : {&start_, &end_}) {
      check(cudaGraphLaunch(calls.get(), stream_), "launch a graph");
      check(cudaEventRecord(event->get(), stream_), "record an event");
    }
    seconds = end_.seconds_since(start_);
  }
  std::ranges::sort(times);
  return times[rounds_ / 2] / copies;
}

}  // namespace quire::cuda
