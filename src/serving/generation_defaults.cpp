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
  if (request.max_tokens || !max_new_tokens) return;
  const int limit = std::max(*max_new_tokens, request.min_tokens);
  const auto fits = [&](const std::vector<Token>& prompt) {
    return std::ssize(prompt) + limit <= max_model_len;
  };
  if (std::ranges::all_of(request.prompts, fits)) request.max_tokens = limit;
}

GenerationDefaults read_generation_defaults(const std::filesystem::path& model) {
  GenerationDefaults defaults;
  const std::string name = "generation_config.json";
  const ModelFiles files(model);
  if (!files.has(name)) return defaults;

  const std::string text = files.text(name);
  std::vector<std::string> taken;
  try {
    const Json object = parse_json_object<Json>(text);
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
    fail("{}: {} (--generation-config vllm starts without the file's defaults)", files.path_of(name).string(),
         error.what());
  }
  if (!taken.empty()) {
    spdlog::info("Defaults from {}: {} (--generation-config vllm leaves them out)",
                 files.path_of(name).filename().string(), fmt::join(taken, ", "));
  }
  return defaults;
}

}  // namespace quire::serving
