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
class LiveControl::Change {
 public:
  explicit Change(LiveControl& control) : control_(&control) {}
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  ~Change() {
    control_->is_sleeping_ = control_->residence_ != Residence() || !control_->has_weights_;
    control_->loop_->set_running(!control_->is_paused_ && !control_->is_sleeping_);
  }

 private:
  LiveControl* control_;
};

LiveControl::LiveControl(StepLoop& loop)
    : loop_(&loop),
      source_{loop.model().recipe.folder, loop.model().recipe.options.load_format,
              loop.model().weights_fingerprint} {}

void LiveControl::pause(PauseMode mode, const CheckWanted& check) {
  const Change change(*this);
  if (mode == PauseMode::kWait && !is_sleeping_) drain(check);
  loop_->halt([](Halted&) {});
  if (mode == PauseMode::kAbort) loop_->abort_requests();
  is_paused_ = true;
}

void LiveControl::resume() {
  const Change change(*this);
  is_paused_ = false;
}

void LiveControl::sleep(bool drops_weights) {
  const Change change(*this);
  loop_->halt([&](Halted& loop) {
    loop.forget_device();
    reside({.weights = drops_weights || !has_weights_ ? kDropped : kOnHost, .has_cache = false});
  });
}

void LiveControl::wake(Parts parts) {
  const Change change(*this);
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
  const Change change(*this);
  const std::string stamp = stamp_of_weights(folder);
  const Source source{folder, LoadFormat::kAuto,
                      NewWeights(loop_->model(), folder, LoadFormat::kAuto).rehearse()};
  if (!is_paused_ && !is_sleeping_) drain(check);
  loop_->halt([&](Halted& loop) {
    if (stamp_of_weights(folder) != stamp) fail("{} has changed since it was checked", folder.string());
    reside({.weights = kOnDevice, .has_cache = residence_.has_cache});
    const bool had_weights = has_weights_;
    try {
      write_weights(loop, source);
    } catch (const std::runtime_error& error) {
      spdlog::error("The update has failed: {}", error.what());
      if (had_weights && !has_weights_) restore_weights(loop);
      throw;
    }
    source_ = source;
    loop.set_fingerprint(source.fingerprint);
  });
  return source.fingerprint;
}

void LiveControl::drain(const CheckWanted& check) {
  const std::future<void> drained = loop_->drain();
  while (drained.wait_for(kCheckInterval) == std::future_status::timeout) check();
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

void LiveControl::write_weights(Halted& loop, const Source& source) {
  NewWeights weights(loop_->model(), source.folder, source.format);
  loop.forget_device();
  has_weights_ = false;
  if (weights.write() != source.fingerprint) fail("{} has changed since it was read", source.folder.string());
  has_weights_ = true;
}

void LiveControl::restore_weights(Halted& loop) {
  try {
    write_weights(loop, source_);
  } catch (const std::runtime_error& error) {
    fail("the model sleeps until /update_weights gives it weights, as it cannot have its last ones back: {}",
         error.what());
  }
}

}  // namespace quire
