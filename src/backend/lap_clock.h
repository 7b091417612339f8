#pragma once

#include <chrono>
#include <functional>
#include <vector>

namespace quire {

// Times a backend's operations, wherever they run.
class LapClock {
 public:
  virtual ~LapClock() = default;

  // Starts a lap, and has `operations` done. They call end_lap after each, which starts the next.
  virtual void run(const std::function<void()>& operations) = 0;
  virtual void end_lap() = 0;

  // The laps since the last call, in order. Their step must have finished.
  virtual std::vector<std::chrono::nanoseconds> take_laps() = 0;
};

}  // namespace quire
