#include "model/config_overrides.h"

#include "base/error.h"

namespace quire {
namespace {

constexpr const char* kTextConfig = "text_config";

void merge_into(Json& target, const Json& changes) {
  for (const auto& [key, value] : changes.items()) {
    if (value.is_object() && target[key].is_object()) {
      merge_into(target[key], value);
    } else {
      target[key] = value;
    }
  }
}

// RoPE's settings have two names, and its theta two places. The file's must not hide the new ones, and a new
// scaling must not take the file's theta away.
void make_way_for_rope(Json& config, const Json& changes, bool merges) {
  const bool changes_scaling = changes.contains("rope_parameters") || changes.contains("rope_scaling");
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    if (!config.contains(name) || !config[name].is_object()) continue;
    Json old = config[name];
    if (old.contains("full_attention") || old.contains("sliding_attention")) continue;  // One for each kind.
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (!old.contains(key) || !(changes_scaling || changes.contains(key))) continue;
      config[key] = old[key];
      old.erase(key);
    }
    if (changes.contains(name) && changes[name].contains("type")) old.erase("rope_type");
    const bool is_replaced = changes_scaling && !(merges && changes.contains(name));
    config[name] = is_replaced ? Json() : std::move(old);
  }
}

void refuse_idle_keys(const Field& changes, const Json& config) {
  constexpr const char* kQuantization = "quantization_config";
  if (changes.json().contains(kQuantization)) {
    changes[kQuantization].refuse("cannot be overridden, as it says how the weights are stored");
  }
  const bool wraps = config.contains(kTextConfig) && config[kTextConfig].is_object();
  for (const auto& [key, value] : changes.members()) {
    if (key == kTextConfig) {
      value.expect(value.json().is_object(), "an object");
      if (!wraps) value.refuse("is not in this model's config: give its keys directly");
    } else if (wraps && key != "architectures" && key != "tie_word_embeddings" && key != "eos_token_id" &&
               (!config.contains(key) || (key != "model_type" && config[kTextConfig].contains(key)))) {
      value.refuse("belongs under text_config for this model");
    }
  }
}

}  // namespace

Field read_overridden_config(const ModelFiles& files, const std::string& overrides) {
  if (overrides.empty()) return files.json("config.json");
  Json changes;
  try {
    changes = parse_json_object<Json>(overrides);
  } catch (const std::runtime_error& error) {
    fail("--hf-overrides: {}", error.what());
  }
  Json config = files.json("config.json").json();
  refuse_idle_keys(Field(changes, refuse_in_file("--hf-overrides")), config);

  make_way_for_rope(config, changes, /*merges=*/false);
  for (const auto& [key, value] : changes.items()) {
    if (key == kTextConfig) {
      make_way_for_rope(config[key], value, /*merges=*/true);
      merge_into(config[key], value);
    } else {
      config[key] = value;
    }
  }
  return {std::move(config), refuse_in_file(files.path_of("config.json").string() + " with --hf-overrides")};
}

}  // namespace quire
