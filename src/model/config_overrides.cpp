#include "model/config_overrides.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace quire {
namespace {

constexpr const char* kTextConfig = "text_config";
// vLLM's examples set these, to allow what Quire allows anyway.
constexpr auto kKeysForVllm =
    std::to_array<std::string_view>({"is_matryoshka", "matryoshka_dimensions", "max_model_len"});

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

void refuse_misplaced_keys(const Field& changes, const Json& config) {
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

Field overridden(const ModelFiles& files, const Json& changes) {
  Json config = files.json("config.json").json();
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

using Place = Json::json_pointer;

// `written` is what the file has at `place`. A key that it has too is no slip, even if Quire has no use for
// it. But RoPE's settings are replaced together, and a new factor without its type would turn scaling off.
void refuse_unread_keys(const Field& changes, const Json& written, const Place& place, bool is_rope,
                        const std::function<bool(const Place&)>& is_read) {
  const auto written_at = [&](const std::string& key) {
    return written.contains(key) ? written[key] : Json();
  };
  for (const auto& [name, value] : changes.members()) {
    const std::string key(name);
    const bool names_rope = key == "rope_parameters" || key == "rope_scaling";
    if (value.json().is_object() && (is_rope || names_rope || key == kTextConfig)) {
      const char* rope = written_at("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
      refuse_unread_keys(value, written_at(names_rope ? rope : key), place / key, is_rope || names_rope,
                         is_read);
      continue;
    }
    const bool is_known =
        is_rope ? value == written_at(key) || (key == "type" && changes["rope_type"] == value.json())
                : written.contains(key) || std::ranges::count(kKeysForVllm, key) > 0;
    if (!is_known && !is_read(place / key))
      value.refuse("would have no effect on this model: check its spelling and the keys beside it");
  }
}

}  // namespace

ModelSpec read_overridden_config(const ModelFiles& files, const std::string& overrides,
                                 const std::function<ModelSpec(const Field&)>& read) {
  const Field file = files.json("config.json");
  if (overrides.empty()) return read(file);
  Json object;
  try {
    object = parse_json_object<Json>(overrides);
  } catch (const std::runtime_error& error) {
    fail("--hf-overrides: {}", error.what());
  }
  const Field changes(object, refuse_in_file("--hf-overrides"));
  refuse_misplaced_keys(changes, file.json());
  ModelSpec model = read(overridden(files, object));

  // Which keys count depends on the family and on other keys. One that does refuses a value of the wrong
  // type.
  refuse_unread_keys(changes, file.json(), Place(), /*is_rope=*/false, [&](const Place& place) {
    Json probe = object;
    probe[place] = Json::array({Json::array()});
    try {
      read(overridden(files, probe));
      return false;
    } catch (const std::runtime_error&) {
      return true;
    }
  });
  return model;
}

}  // namespace quire
