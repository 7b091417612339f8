#include "serving/service.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "base/error.h"
#include "engine/model_errors.h"
#include "serving/errors.h"

namespace quire::serving {
namespace {

// In the order of Need.
constexpr std::array kJobs = {"do that",          "generate text", "make embeddings",
                              "rerank documents", "score pairs",   "classify text"};

enum class Fit { kNone, kByCosine, kFull };

Fit fit_of(const ServedModel& model, Need need) {
  const EngineInfo& info = model.engine.info();
  const auto full_if = [](bool fits) { return fits ? Fit::kFull : Fit::kNone; };
  switch (need) {
    case Need::kGenerate:
      return full_if(info.task == Task::kGenerate);
    case Need::kEmbed:
      return full_if(info.task == Task::kEmbed);
    case Need::kClassify:
      return full_if(info.task == Task::kClassify);
    case Need::kRerank:
    case Need::kScore:
      if (info.task == Task::kEmbed) return Fit::kByCosine;
      return full_if(info.task == Task::kClassify && info.output_size == 1);
    default:
      return Fit::kFull;
  }
}

InvalidRequest wrong_task(const std::deque<ServedModel>& models, std::string_view name, Need need) {
  std::vector<std::string_view> able;
  for (const Fit fit : {Fit::kFull, Fit::kByCosine}) {
    for (const ServedModel& model : models) {
      if (fit_of(model, need) == fit) able.push_back(model.name());
    }
  }
  const std::string remedy =
      able.empty() ? "No model here can: add one with --extra-model, or choose a model's task with --task."
                   : fmt::format("Use '{}'.", fmt::join(able, "' or '"));
  return {"model", fmt::format("The model '{}' cannot {}. {}", name, kJobs[static_cast<int>(need)], remedy),
          "wrong_task"};
}

StatusError unknown_model(const std::deque<ServedModel>& models, std::string_view name) {
  constexpr std::size_t kMostListed = 32;
  std::vector<std::string> names;
  for (const ServedModel& model : models) std::ranges::move(model.all_names(), std::back_inserter(names));
  names.resize(std::min(names.size(), kMostListed));
  return {404, fmt::format("The model '{:.200}' does not exist. Use '{}'.", name, fmt::join(names, "' or '")),
          "model", "model_not_found"};
}

void refuse_shared_names(std::span<const ModelOptions> models) {
  std::set<std::string> taken;
  for (const ModelOptions& model : models) {
    for (const std::string& name : model.names()) {
      if (taken.insert(name).second) continue;
      fail("two models are named {:?}: give one of them another served_model_name", name);
    }
  }
  for (const ModelOptions& model : models) {
    for (const auto& [name, place] : model.engine.lora_modules) {
      if (!taken.insert(name).second)
        fail("--lora-modules: a model or another adapter is named {:?} too", name);
    }
  }
}

// The last comes first: extra models are small as a rule, and a mistake in one should not wait for a large
// download.
std::deque<LocatedModel> locate_all(std::span<const ModelOptions> models) {
  std::deque<LocatedModel> located;
  for (const ModelOptions& model : std::views::reverse(models)) {
    const std::string name = models.size() > 1 ? model.names().front() : "";
    located.push_front(about_model(name, [&] { return locate_served_model(model); }));
  }
  return located;
}

}  // namespace

Service::Service(std::span<const ModelOptions> models) {
  refuse_shared_names(models);
  std::deque<LocatedModel> located = locate_all(models);
  std::vector<EngineOptions> engines;
  std::vector<std::string> names;
  for (const LocatedModel& model : located) {
    engines.push_back(model.engine);
    names.push_back(model.options.names().front());
  }
  std::vector<LoadedModel> loaded = load_models(std::move(engines), names);
  for (std::size_t i = 0; i < located.size(); ++i) {
    models_.emplace_back(i, std::move(located[i]), std::move(loaded[i]));
  }
}

ServedModel& Service::model(std::optional<std::string_view> name, Need need) {
  const auto fit = [&](const ServedModel& model) { return fit_of(model, need); };
  const auto is_named = [&](const ServedModel& model) {
    return std::ranges::count(model.names, *name) != 0 || model.has_adapter(std::string(*name));
  };
  const auto found =
      name ? std::ranges::find_if(models_, is_named) : std::ranges::max_element(models_, {}, fit);
  if (found == models_.end()) throw unknown_model(models_, *name);
  if (fit(*found) == Fit::kNone) throw wrong_task(models_, name.value_or(found->name()), need);
  return *found;
}

void Service::load_adapter(ServedModel& model, const std::string& name, const std::filesystem::path& folder,
                           bool replaces) {
  if (name.empty() || !is_adapter_name(name)) {
    throw InvalidRequest("lora_name", fmt::format("'lora_name' {}, and not empty.", kAdapterNameRule));
  }
  for (const ServedModel& other : models_) {
    const bool is_own = &other == &model && other.has_adapter(name);
    if (is_own ? replaces : std::ranges::count(other.all_names(), name) == 0) continue;
    throw InvalidRequest("lora_name",
                         fmt::format("The name '{:.200}' is taken.{}", name,
                                     is_own ? " To replace that adapter, set 'load_inplace'." : ""));
  }
  model.adapters().load(name, folder);
}

void Service::unload_adapter(const std::string& name) {
  for (ServedModel& model : models_) {
    if (!name.empty() && model.adapters().unload(name)) return;
  }
  throw StatusError(404, fmt::format("The adapter '{:.200}' is not loaded.", name), "lora_name",
                    "model_not_found");
}

bool Service::has_failed() const {
  return std::ranges::any_of(models_, [](const ServedModel& model) { return model.engine.stats().failed; });
}

}  // namespace quire::serving
