// Pausing a running model, putting it to sleep, and giving it new weights.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <string>

#include "engine/step_loop.h"

namespace quire {

// A request that comes while the model is paused, asleep or being updated waits, and then runs with the
// weights of that time. Any thread may ask for the state, and one at a time may change it.
class LiveControl {
 public:
  // What becomes of the requests that are open. With kWait, those that have not begun are as new ones.
  enum class PauseMode { kAbort, kWait, kKeep };

  // What waking brings back. The model runs once it has both.
  struct Parts {
    bool weights = true;
    bool cache = true;
  };

  // Is called now and then during a wait, and throws to give up, which changes nothing.
  using CheckWanted = std::function<void()>;

  explicit LiveControl(StepLoop& loop);

  void pause(PauseMode mode, const CheckWanted& check);
  void resume();
  bool is_paused() const { return is_paused_; }

  // Gives the device's memory back, and keeps the open requests. Weights that are dropped are read again from
  // their folder on waking, unless an update has come first.
  void sleep(bool drops_weights);
  void wake(Parts parts);
  bool is_sleeping() const { return is_sleeping_; }

  // Requests that have begun first finish with the old weights, unless a pause has kept them. Those go on as
  // if their tokens so far were a new prompt. A folder that will not do changes nothing. Returns the
  // fingerprint.
  std::string update_weights(const std::filesystem::path& folder, const CheckWanted& check);

 private:
  class Change;

  struct Source {
    std::filesystem::path folder;
    LoadFormat format;
    std::string fingerprint;
  };

  void drain(const CheckWanted& check);
  void reside(const Residence& residence);
  void write_weights(StepLoop::Halted& loop, const Source& source);
  void restore_weights(StepLoop::Halted& loop);

  StepLoop* loop_;
  std::atomic<bool> is_paused_ = false;
  std::atomic<bool> is_sleeping_ = false;
  Residence residence_;
  bool has_weights_ = true;  // Otherwise the backend holds nothing of worth, even if it has their memory.
  Source source_;            // Of the last weights.
};

}  // namespace quire
