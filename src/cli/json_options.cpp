// The options whose text is a JSON object.
#include <array>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "chat/conversation.h"
#include "cli/vllm_flags.h"
#include "engine/option_ranges.h"

namespace quire::cli {
namespace {

constexpr auto kReadFields = std::to_array<std::string_view>({"method", "model", "num_speculative_tokens"});

// These could change only the speed, since speculation never changes the output.
constexpr auto kTuningFields = std::to_array<std::string_view>(
    {"prompt_lookup_max", "prompt_lookup_min", "draft_tensor_parallel_size", "max_model_len", "enforce_eager",
     "attention_backend", "disable_by_batch_size", "disable_logprobs", "disable_padded_drafter_batch"});

constexpr auto kGenerationFields = std::to_array<std::string_view>(
    {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_new_tokens", "do_sample"});

Json parse_config(const std::string& text) {
  try {
    return parse_json_object<Json>(text);
  } catch (const std::runtime_error& error) {
    fail("a JSON object: {}", error.what());
  }
}

std::string text_field(const Json& config, const char* key) {
  const Json value = config.value(key, Json());
  if (!value.is_null() && !value.is_string()) fail("an object whose {} is a string", key);
  return value.is_null() ? "" : value.get<std::string>();
}

// Empty if the guesses are looked up in the text.
std::string draft_model_of(const Json& config) {
  const std::string method = text_field(config, "method");
  std::string model = text_field(config, "model");
  if (method == "ngram" || method == "ngram_gpu") return "";
  if (!method.empty() && method != "draft_model") {
    fail("an object whose method is ngram or draft_model: Quire has no {:?}", method.substr(0, 80));
  }
  if (model == "ngram" || model == "[ngram]") return "";
  if (model.empty()) fail("an object that has a model, or the method ngram");
  return model;
}

}  // namespace

Binding speculative_config(EngineOptions& engine, Words& notes) {
  return {kJsonValue, "", [&engine, &notes](const std::string& text) {
            const Json config = parse_config(text);
            engine.draft_model = draft_model_of(config);

            const Json tokens = config.value("num_speculative_tokens", Json());
            if (!tokens.is_number_integer() || tokens < 1 || tokens > kMaxSpeculativeTokens) {
              fail("an object whose num_speculative_tokens is from 1 to {}", kMaxSpeculativeTokens);
            }
            engine.num_speculative_tokens = tokens.get<int>();

            for (const auto& [key, value] : config.items()) {
              if (value.is_null() || std::ranges::count(kReadFields, key) != 0) continue;
              if (std::ranges::count(kTuningFields, key) == 0) {
                fail("an object without {:?}, which Quire does not know", key.substr(0, 80));
              }
              notes.push_back(fmt::format("--speculative-config's {} has no effect", key));
            }
          }};
}

Binding hf_overrides(EngineOptions& engine) {
  return {kJsonValue, "", [&engine](const std::string& text) {
            Json changes = parse_config(text);
            if (changes.contains("classifier_from_token")) {
              if (changes["classifier_from_token"] != Json::array({"no", "yes"})) {
                fail(R"(an object whose classifier_from_token is ["no", "yes"])");
              }
              engine.task = Task::kClassify;
              for (const char* key : {"architectures", "classifier_from_token", "is_original_qwen3_reranker"})
                changes.erase(key);
            }
            engine.hf_overrides = changes.empty() ? "" : changes.dump();
          }};
}

Binding generation_overrides(std::string& field, Words& notes) {
  return {kJsonValue, "", [&field, &notes](const std::string& text) {
            const Json changes = parse_config(text);
            for (const auto& [key, value] : changes.items()) {
              if (std::ranges::count(kGenerationFields, key) != 0) continue;
              notes.push_back(
                  fmt::format("--override-generation-config's {:.80?} has no effect, as in vLLM", key));
            }
            field = changes.empty() ? "" : changes.dump();
          }};
}

Binding lora_modules(std::map<std::string, std::string>& field) {
  const auto read = [&field](const std::string& text) {
    const std::size_t equals = text.find('=');
    std::string name = text.substr(0, equals);
    std::string place = equals == std::string::npos ? "" : text.substr(equals + 1);
    if (text.starts_with('{')) {
      const Json module = parse_config(text);
      name = text_field(module, "name");
      place = text_field(module, "path");
    }
    if (name.empty() || place.empty()) fail("NAME=PATH, or a JSON object with a name and a path");
    if (!field.emplace(name, place).second) fail("an adapter with a name of its own");
  };
  return {"NAME=PATH", "", read, [&field] { field.clear(); }};
}

Binding template_variables(Json& field) {
  return {kJsonValue, "", [&field](const std::string& text) {
            const Json variables = parse_config(text);
            field = chat::read_template_variables(Field(variables, [](const BadValue& bad) {
              fail("an object without {:?}, which Quire sets itself", bad.field);
            }));
          }};
}

}  // namespace quire::cli
