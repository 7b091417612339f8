#include "serving/generation_defaults.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/field.h"
#include "engine/request_checks.h"
#include "model_files/model_files.h"
#include "serving/errors.h"

namespace quire::serving {

void GenerationDefaults::limit_length(Request& request, int max_model_len) const {
  if (caps_length && request.max_tokens > max_new_tokens) request.max_tokens = max_new_tokens;
  if (request.max_tokens || !max_new_tokens) return;
  const int limit = caps_length ? *max_new_tokens : std::max(*max_new_tokens, request.min_tokens);
  const auto fits = [&](const std::vector<Token>& prompt) {
    return std::ssize(prompt) + limit <= max_model_len;
  };
  if (std::ranges::all_of(request.prompts, fits)) request.max_tokens = limit;
}

GenerationDefaults read_generation_defaults(const std::optional<std::filesystem::path>& model,
                                            const std::string& overrides) {
  GenerationDefaults defaults;
  const std::string name = "generation_config.json";
  std::string text = "{}";
  std::vector<std::string> sources;
  if (model) {
    if (const ModelFiles files(*model); files.has(name)) {
      text = files.text(name);
      sources.push_back(files.path_of(name));
    }
  }
  const char* remedy =
      sources.empty() ? "" : " (--generation-config vllm starts without the file's defaults)";
  if (!overrides.empty()) sources.emplace_back("--override-generation-config");

  std::vector<std::string> taken;
  try {
    Json object = parse_json_object<Json>(text);
    if (!overrides.empty()) {
      const Json changes = parse_json_object<Json>(overrides);
      if (changes.contains("temperature")) object.erase("do_sample");  // The file's would undo it.
      defaults.caps_length = !changes.value("max_new_tokens", Json()).is_null();
      object.update(changes);
    }
    const Field file(object, refuse_request);
    const auto take = [&](const char* key, auto& target) {
      if (!file[key]) return false;
      file[key].read_into(target);
      taken.push_back(fmt::format("{} {}", key, target));
      return true;
    };
    take("repetition_penalty", defaults.sampling.repetition_penalty);
    take("temperature", defaults.sampling.temperature);
    take("min_p", defaults.sampling.min_p);
    take("top_k", defaults.sampling.top_k);
    take("top_p", defaults.sampling.top_p);
    if (!file["do_sample"].value_or(true)) {
      defaults.sampling.temperature = 0;
      taken.emplace_back("do_sample false, which makes the temperature 0");
    }
    check_sampling(defaults.sampling, /*vocab_size=*/0);  // None of these names a token.
    if (int limit = 0; take("max_new_tokens", limit)) {
      file["max_new_tokens"].expect(limit > 0, "1 or more");
      defaults.max_new_tokens = limit;
    }
  } catch (const std::exception& error) {
    fail("{}: {}{}", fmt::join(sources, " with "), error.what(), remedy);
  }
  if (!taken.empty()) {
    for (std::string& source : sources) source = std::filesystem::path(source).filename();
    spdlog::info("Defaults from {}: {}{}", fmt::join(sources, " with "), fmt::join(taken, ", "),
                 overrides.empty() ? " (--generation-config vllm leaves them out)" : "");
  }
  return defaults;
}

}  // namespace quire::serving
