#include "server/admin_routes.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "server/admin_folder.h"
#include "serving/errors.h"

namespace quire::server {
namespace {

using PauseMode = LiveControl::PauseMode;
using serving::ServedModel;

Json status(const char* word) { return {{"status", word}}; }

std::unique_lock<std::timed_mutex> take_turn(const AdminCall& call) {
  std::unique_lock turn(call.turns, std::defer_lock);
  while (!turn.try_lock_for(std::chrono::milliseconds(100))) call.check_wanted();
  return turn;
}

PauseMode read_mode(const Field& fields) {
  const Field mode = fields["mode"];
  if (!mode || mode == "abort") return PauseMode::kAbort;
  mode.expect(mode == "wait" || mode == "keep", "'abort', 'wait' or 'keep'");
  return mode == "wait" ? PauseMode::kWait : PauseMode::kKeep;
}

// A failure of `work` is the fault of the folder that the field names.
auto blame(const Field& field, const auto& work) {
  try {
    return work();
  } catch (const std::runtime_error& error) {
    throw InvalidRequest(field.path(), fmt::format("'{}' cannot be loaded: {}.", field.path(), error.what()));
  }
}

ServedModel& model_of(const AdminCall& call) {
  const Field name = call.fields["model"];
  ServedModel& model = call.service.model(name.optional<std::string>());
  name.expect(!name || !model.has_adapter(name.as<std::string>()), "a base model");
  return model;
}

// Takes the turn, to pause all models. Unless it is kept, it resumes those that ran before when it ends, so a
// call that is given up changes nothing.
class Pause {
 public:
  explicit Pause(const AdminCall& call) : call_(&call), mode_(read_mode(call.fields)) {
    // This ends any wait of the call that has the turn.
    if (mode_ == PauseMode::kAbort) {
      for (ServedModel& model : call.service.models()) model.engine.abort_requests();
    }
    turn_ = take_turn(call);
  }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() {
    for (LiveControl* control : to_resume_) control->resume();
  }

  void begin() {
    for (ServedModel& model : call_->service.models()) {
      if (!model.control.is_paused()) to_resume_.push_back(&model.control);
      model.control.pause(mode_, call_->check_wanted);
    }
  }

  void keep() { to_resume_.clear(); }

 private:
  const AdminCall* call_;
  PauseMode mode_;
  std::unique_lock<std::timed_mutex> turn_;
  std::vector<LiveControl*> to_resume_;
};

Json pause(const AdminCall& call) {
  Pause all(call);
  all.begin();
  all.keep();
  return status("paused");
}

Json resume(const AdminCall& call) {
  const auto turn = take_turn(call);
  for (ServedModel& model : call.service.models()) model.control.resume();
  return status("resumed");
}

Json is_paused(const AdminCall& call) {
  const auto paused = [](const ServedModel& model) { return model.control.is_paused(); };
  return {{"is_paused", std::ranges::any_of(call.service.models(), paused)}};
}

Json sleep(const AdminCall& call) {
  const Field level = call.fields["level"];
  const bool drops_weights = level == 2 || level == "2";
  level.expect(!level || drops_weights || level == 1 || level == "1", "1 or 2");
  Pause all(call);
  all.begin();
  for (ServedModel& model : call.service.models()) model.control.sleep(drops_weights);
  return status("sleeping");
}

Json is_sleeping(const AdminCall& call) {
  const auto sleeping = [](const ServedModel& model) { return model.control.is_sleeping(); };
  return {{"is_sleeping", std::ranges::any_of(call.service.models(), sleeping)}};
}

Json wake_up(const AdminCall& call) {
  LiveControl::Parts parts;
  if (const Field tags = call.fields["tags"]) {
    parts = {.weights = false, .cache = false};
    for (const Field& tag : tags.json().is_array() ? tags.items() : std::vector{tags}) {
      tag.expect(tag == "weights" || tag == "kv_cache", "'weights' or 'kv_cache'");
      (tag == "weights" ? parts.weights : parts.cache) = true;
    }
  }
  const auto turn = take_turn(call);
  try {
    for (ServedModel& model : call.service.models()) model.control.wake(parts);
  } catch (const std::runtime_error& error) {
    throw serving::StatusError(409, fmt::format("The server cannot wake up: {}.", error.what()), "",
                               "cannot_wake");
  }
  return is_sleeping(call);
}

Json reset_prefix_cache(const AdminCall& call) {
  for (ServedModel& model : call.service.models()) model.engine.reset_prefix_cache();
  return {{"success", true}};
}

Json update_weights(const AdminCall& call) {
  call.fields["update_info"].refuse_unless({}, "is not supported: save the weights, and send 'weight_dir'");
  ServedModel& model = model_of(call);
  const Field field = call.fields["weight_dir"];
  const std::filesystem::path folder = folder_below(call.root, field);
  const auto turn = take_turn(call);
  const auto start = std::chrono::steady_clock::now();
  const std::string fingerprint =
      blame(field, [&] { return model.control.update_weights(folder, call.check_wanted); });
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  spdlog::info("Updated the weights of {} from {:?} in {:.2f} s", model.name(), folder.string(),
               time.count());
  return {{"status", "ok"}, {"system_fingerprint", fingerprint}};
}

template <bool kReplacesByDefault>
Json load_adapter(const AdminCall& call) {
  const auto name = call.fields["lora_name"].as<std::string>();
  const Field in_place = call.fields["load_inplace"];  // The query has only strings.
  const bool replaces =
      in_place == "true" || in_place.unless("false").value_or(kReplacesByDefault && !in_place);
  const Field field = call.fields["lora_path"];
  const std::filesystem::path folder = folder_below(call.root, field);
  const auto turn = take_turn(call);
  blame(field, [&] { call.service.load_adapter(model_of(call), name, folder, replaces); });
  spdlog::info("Loaded the adapter {:?} from {:?}", name, folder.string());
  return status("ok");
}

Json unload_adapter(const AdminCall& call) {
  call.service.unload_adapter(call.fields["lora_name"].as<std::string>());
  return status("ok");
}

constexpr const char* kAdapterFields = "lora_name lora_path load_inplace model lora_int_id is_3d_lora_weight";

// vLLM's and prime-rl's fields about the prefix cache need no effect, since that never outlives its weights.
constexpr std::array kAdminRoutes = {
    AdminRoute{"POST", "/pause", pause, "mode clear_cache"},
    AdminRoute{"POST", "/resume", resume},
    AdminRoute{"GET", "/is_paused", is_paused},
    AdminRoute{"POST", "/sleep", sleep, "level mode"},
    AdminRoute{"POST", "/wake_up", wake_up, "tags"},
    AdminRoute{"GET", "/is_sleeping", is_sleeping},
    AdminRoute{"POST", "/reset_prefix_cache", reset_prefix_cache, "reset_running_requests reset_external"},
    AdminRoute{"POST", "/update_weights", update_weights,
               "weight_dir model update_info skip_prefix_cache_reset"},
    AdminRoute{"POST", "/v1/load_lora_adapter", load_adapter<false>, kAdapterFields},
    AdminRoute{"POST", "/load_lora_adapter", load_adapter<true>, kAdapterFields},  // prime-rl's.
    AdminRoute{"POST", "/v1/unload_lora_adapter", unload_adapter, "lora_name lora_int_id"},
};

}  // namespace

// A misspelt field would otherwise abort the requests that it was meant to keep, or update another model.
Json AdminRoute::answer(const AdminCall& call) const {
  for (const auto& [key, field] : call.fields.members()) {
    if (field && fmt::format(" {} ", fields).find(fmt::format(" {} ", key)) == std::string::npos)
      field.refuse("is not known here");
  }
  return run(call);
}

std::span<const AdminRoute> admin_routes() { return kAdminRoutes; }

const AdminRoute* find_admin_route(std::string_view path) {
  const auto* route = std::ranges::find(kAdminRoutes, path, &AdminRoute::path);
  return route == kAdminRoutes.end() ? nullptr : route;
}

}  // namespace quire::server
