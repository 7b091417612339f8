#pragma once

#include <functional>

#include "backend/cuda/device.h"

namespace quire::cuda {

// A point in a stream's work, with the device's time.
class TimedEvent {
 public:
  TimedEvent();

  cudaEvent_t get() const { return event_.get(); }

  // Waits until the device has passed this event.
  double seconds_since(const TimedEvent& earlier) const;

 private:
  Event event_;
};

// Times work as a graph between device events, so that the host's pace of launching is not in the result.
class GraphTimer {
 public:
  GraphTimer(cudaStream_t stream, int rounds) : stream_(stream), rounds_(rounds) {}

  // The seconds of one call, from a graph of call(0) to call(copies - 1). It is the median of the rounds,
  // each of which follows a run that is not timed.
  double per_call(int copies, const std::function<void(int copy)>& call) const;

 private:
  cudaStream_t stream_;
  int rounds_;
  TimedEvent start_;
  TimedEvent end_;
};

}  // namespace quire::cuda
