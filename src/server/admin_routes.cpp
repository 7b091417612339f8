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

// A misspelt mode would otherwise abort the requests that it was meant to keep.
PauseMode read_mode(const Field& fields) {
  const Field mode = fields["mode"];
  fields["clear_cache"];  // The prefix cache never outlives its weights.
  for (const auto& [key, field] : fields.members()) {
    if (field && !field.was_read()) field.refuse("is not known here");
  }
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
  return call.service.model(call.fields["model"].optional<std::string>());
}

Json pause(const AdminCall& call) {
  const PauseMode mode = read_mode(call.fields);
  for (ServedModel& model : call.service.models()) model.control.pause(mode, call.check_wanted);
  return status("paused");
}

Json resume(const AdminCall& call) {
  for (ServedModel& model : call.service.models()) model.control.resume(call.check_wanted);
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
  const PauseMode mode = read_mode(call.fields);
  for (ServedModel& model : call.service.models())
    model.control.sleep(mode, drops_weights, call.check_wanted);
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
  try {
    for (ServedModel& model : call.service.models()) model.control.wake(parts, call.check_wanted);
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
  const bool replaces = call.fields["load_inplace"].value_or(kReplacesByDefault);
  const Field field = call.fields["lora_path"];
  const std::filesystem::path folder = folder_below(call.root, field);
  blame(field, [&] { call.service.load_adapter(model_of(call), name, folder, replaces); });
  spdlog::info("Loaded the adapter {:?} from {:?}", name, folder.string());
  return status("ok");
}

Json unload_adapter(const AdminCall& call) {
  call.service.unload_adapter(call.fields["lora_name"].as<std::string>());
  return status("ok");
}

constexpr std::array kAdminRoutes = {
    AdminRoute{"POST", "/pause", pause},
    AdminRoute{"POST", "/resume", resume},
    AdminRoute{"GET", "/is_paused", is_paused},
    AdminRoute{"POST", "/sleep", sleep},
    AdminRoute{"POST", "/wake_up", wake_up},
    AdminRoute{"GET", "/is_sleeping", is_sleeping},
    AdminRoute{"POST", "/reset_prefix_cache", reset_prefix_cache},
    AdminRoute{"POST", "/update_weights", update_weights},
    AdminRoute{"POST", "/v1/load_lora_adapter", load_adapter<false>},
    AdminRoute{"POST", "/load_lora_adapter", load_adapter<true>},  // prime-rl's.
    AdminRoute{"POST", "/v1/unload_lora_adapter", unload_adapter},
};

}  // namespace

std::span<const AdminRoute> admin_routes() { return kAdminRoutes; }

const AdminRoute* find_admin_route(std::string_view path) {
  const auto* route = std::ranges::find(kAdminRoutes, path, &AdminRoute::path);
  return route == kAdminRoutes.end() ? nullptr : route;
}

}  // namespace quire::server
