#include "engine/live_control.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "engine/new_weights.h"

namespace quire {
namespace {

using Halted = StepLoop::Halted;
using enum Residence::Weights;

constexpr std::chrono::milliseconds kCheckInterval(100);

}  // namespace

// However it ends, the loop then runs if and only if the model is neither paused nor asleep.
class LiveControl::Turn {
 public:
  Turn(LiveControl& control, const CheckWanted& check) : control_(&control) {
    while (!control.mutex_.try_lock_for(kCheckInterval)) check();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    control_->is_sleeping_ = control_->residence_ != Residence() || !control_->has_weights_;
    if (!control_->is_paused_ && !control_->is_sleeping_) control_->loop_->go_on();
    control_->mutex_.unlock();
  }

 private:
  LiveControl* control_;
};

LiveControl::LiveControl(StepLoop& loop)
    : loop_(&loop),
      folder_(loop.model().recipe.folder),
      format_(loop.model().recipe.options.load_format),
      fingerprint_(loop.model().weights_fingerprint) {}

void LiveControl::pause(PauseMode mode, const CheckWanted& check) {
  const Turn turn(*this, check);
  stop(mode, check);
  is_paused_ = true;
}

void LiveControl::resume(const CheckWanted& check) {
  const Turn turn(*this, check);
  is_paused_ = false;
}

void LiveControl::sleep(PauseMode mode, bool drops_weights, const CheckWanted& check) {
  const Turn turn(*this, check);
  stop(mode, check);
  loop_->halt([&](Halted& loop) {
    loop.forget_device();
    const bool drops = drops_weights || !has_weights_;
    reside({.weights = drops ? kDropped : kOnHost, .has_cache = false});
  });
}

void LiveControl::wake(Parts parts, const CheckWanted& check) {
  const Turn turn(*this, check);
  loop_->halt([&](Halted& loop) {
    reside({.weights = parts.weights ? kOnDevice : residence_.weights,
            .has_cache = parts.cache || residence_.has_cache});
    if (residence_ == Residence() && !has_weights_) restore_weights(loop);
  });
}

std::string LiveControl::update_weights(const std::filesystem::path& folder, const CheckWanted& check) {
  if (loop_->model().adapters->find("")) {
    fail(
        "the model is an adapter: to update it, serve its base model and load it with /v1/load_lora_adapter");
  }
  if (is_adapter(folder)) fail("{} holds an adapter, which is for /v1/load_lora_adapter", folder.string());
  const Turn turn(*this, check);
  NewWeights(loop_->model(), folder, LoadFormat::kAuto).rehearse();
  stop(PauseMode::kWait, check);
  loop_->halt([&](Halted& loop) {
    reside({.weights = kOnDevice, .has_cache = residence_.has_cache});
    const bool had_weights = has_weights_;
    try {
      fingerprint_ = write_weights(loop, folder, LoadFormat::kAuto);
    } catch (const std::runtime_error& error) {  // The folder has changed since the rehearsal.
      spdlog::error("The update has failed: {}", error.what());
      if (had_weights && !has_weights_) restore_weights(loop);
      throw;
    }
    has_weights_ = true;
    folder_ = folder;
    format_ = LoadFormat::kAuto;
    loop.set_fingerprint(fingerprint_);
  });
  return fingerprint_;
}

// Requests that an earlier pause has kept stay as they are, unless they are aborted.
void LiveControl::stop(PauseMode mode, const CheckWanted& check) {
  if (mode == PauseMode::kWait && !is_paused_ && !is_sleeping_) {
    const std::future<void> drained = loop_->drain();
    while (drained.wait_for(kCheckInterval) == std::future_status::timeout) check();
  }
  loop_->halt([&](Halted& loop) {
    if (mode == PauseMode::kAbort) loop.abort_requests();
  });
}

// A draft model has no update to wait for, so its weights are never dropped.
void LiveControl::reside(const Residence& residence) {
  if (residence == residence_) return;
  const LoadedModel& model = loop_->model();
  const auto of_draft = [](Residence own) {
    if (own.weights == kDropped) own.weights = kOnHost;
    return own;
  };
  if (model.draft) model.draft->reside(of_draft(residence));
  try {
    model.backend->reside(residence);
  } catch (const std::runtime_error&) {
    if (model.draft) model.draft->reside(of_draft(residence_));
    throw;
  }
  residence_ = residence;
  if (residence.weights == kDropped) has_weights_ = false;
}

// It is for the caller to say that the model has weights again.
std::string LiveControl::write_weights(Halted& loop, const std::filesystem::path& folder, LoadFormat format) {
  NewWeights weights(loop_->model(), folder, format);
  loop.forget_device();
  has_weights_ = false;
  return weights.write();
}

void LiveControl::restore_weights(Halted& loop) {
  try {
    if (write_weights(loop, folder_, format_) != fingerprint_) fail("{} has changed", folder_.string());
  } catch (const std::runtime_error& error) {
    fail("the model sleeps until /update_weights gives it weights, as it cannot have its last ones back: {}",
         error.what());
  }
  has_weights_ = true;
}

}  // namespace quire
