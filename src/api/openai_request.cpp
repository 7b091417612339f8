#include "api/openai_request.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "api/job_limits.h"
#include "api/limits.h"
#include "api/openai_chat.h"
#include "api/shape.h"
#include "engine/job.h"
#include "text/utf8.h"

namespace quire::api {
namespace {

// Each field, with the values besides null that ask for nothing. Clients send those unasked.
constexpr std::string_view kUnsupportedFields = R"({
  "function_call": ["none", "auto"], "functions": [[]], "web_search_options": [],

  "use_beam_search": [false], "length_penalty": [1], "bad_words": [[]], "allowed_token_ids": [],
  "logits_processors": [[]], "repetition_detection": [], "watermarking": [false], "vllm_xargs": [{}],

  "thinking_token_budget": [-1], "verbosity": ["medium"], "modalities": [["text"]], "audio": [],

  "suffix": [""], "truncate_prompt_tokens": [], "prompt_embeds": [], "chat_template": [], "documents": [[]],

  "prompt_logprobs": [], "logprob_token_ids": [], "return_tokens_as_token_ids": [false],
  "return_token_ids": [false], "return_prompt_text": [false],

  "priority": [0], "kv_transfer_params": [], "ec_transfer_params": []
})";

std::map<Token, float> read_logit_bias(const Field& field) {
  field.expect(field.json().is_object(), "an object that maps token ids to numbers");
  std::map<Token, float> biases;
  for (const auto& [key, value] : field.json().items()) {
    Token token = 0;
    const char* end = key.data() + key.size();
    const auto parsed = std::from_chars(key.data(), end, token);
    if (parsed.ec != std::errc() || parsed.ptr != end) {
      field.refuse("must have token ids as keys, not {}", excerpt(key));
    }
    biases[token] = Field(value, "logit_bias").as<float>();
  }
  return biases;
}

SamplingParams read_sampling(const Field& body, SamplingParams sampling) {
  if (body["logit_bias"]) sampling.logit_bias = read_logit_bias(body["logit_bias"]);
  body["repetition_penalty"].read_into(sampling.repetition_penalty);
  body["frequency_penalty"].read_into(sampling.frequency_penalty);
  body["presence_penalty"].read_into(sampling.presence_penalty);
  body["temperature"].read_into(sampling.temperature);
  body["min_p"].read_into(sampling.min_p);
  body["top_k"].read_into(sampling.top_k);
  body["top_p"].read_into(sampling.top_p);
  sampling.seed = body["seed"].optional<std::uint64_t>();
  if (sampling.seed == static_cast<std::uint64_t>(-1)) sampling.seed.reset();  // As in vLLM and llama.cpp.
  return sampling;
}

std::string read_short_string(const Field& field, std::size_t max_bytes) {
  auto text = field.as<std::string>();
  if (text.size() > max_bytes) field.refuse("has {} bytes, and the limit is {}", text.size(), max_bytes);
  return text;
}

void refuse_fields_of_chat(const Field& body) {
  const auto refuse_if = [&](const char* key, bool asks) {
    if (body[key] && asks) body[key].refuse("is supported by /v1/chat/completions only");
  };
  const Json& choice = body["tool_choice"].json();
  refuse_if("tools", !body["tools"].json().empty());
  refuse_if("tool_choice", choice != "none" && choice != "auto");
  refuse_if("reasoning_effort", true);
  refuse_if("include_reasoning", body["include_reasoning"].json() != true);
}

// "prompt" is a text, a list of token ids, or a list of either.
std::vector<Field> list_prompts(const Field& field) {
  const Json& value = field.json();
  field.expect(value.is_string() || value.is_array(),
               "a string, an array of token ids, or an array of those");
  if (value.is_string() || value.empty() || value.front().is_number()) return {field};
  return field.items(kMaxPrompts);
}

}  // namespace

std::vector<std::string> read_stops(const Field& field) {
  field.expect(field.json().is_string() || field.json().is_array(), "a string or an array of strings");
  std::vector<std::string> stops;
  for (const Field& stop : field.json().is_array() ? field.items(kMaxStops) : std::vector{field}) {
    stops.push_back(read_short_string(stop, kMaxStopBytes));
    if (stops.back().empty()) stop.refuse("must not be an empty string");
  }
  return stops;
}

Job read_job(const Field& body, const SamplingParams& defaults) {
  Job job;
  Request& request = job.request;
  request.sampling = read_sampling(body, defaults);
  body["n"].read_into(request.n);
  if (const int best_of = body["best_of"].value_or(1); best_of != 1 && best_of != request.n) {
    body["best_of"].refuse("is not supported");
  }

  request.max_tokens = body["max_tokens"].optional<int>();
  if (const Field preferred = body["max_completion_tokens"]) {
    request.max_tokens = preferred.as<int>();
    job.field_names["max_tokens"] = "max_completion_tokens";
  }
  body["min_tokens"].read_into(request.min_tokens);
  body["ignore_eos"].read_into(request.ignore_eos);
  if (const Field ids = body["stop_token_ids"]) {
    ids.limit_items(kMaxStopTokenIds);
    request.stop_token_ids = ids.as<std::vector<Token>>();
  }
  if (body["stop"]) job.stops = read_stops(body["stop"]);
  if (body["cache_salt"]) request.cache_salt = read_short_string(body["cache_salt"], kMaxCacheSaltBytes);

  body["include_stop_str_in_output"].read_into(job.include_stop);
  body["skip_special_tokens"].read_into(job.skip_special_tokens);
  body["stream"].read_into(job.stream);
  return job;
}

void refuse_unsupported(const Field& body) {
  static const Json unsupported = Json::parse(kUnsupportedFields);
  for (const auto& [name, neutral] : unsupported.items()) {
    const Field field = body[name];
    if (field && std::ranges::count(neutral, field.json()) == 0) field.refuse("is not supported");
  }
}

Job read_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults) {
  constexpr int kDefaultMaxTokens = 16;
  refuse_unsupported(body);
  refuse_fields_of_chat(body);
  Job job = read_job(body, defaults);
  Request& request = job.request;
  request.max_tokens = request.max_tokens.value_or(std::max(kDefaultMaxTokens, request.min_tokens));
  request.logprobs = body["logprobs"].optional<int>();
  job.shape = read_shape(body);
  const bool echo = body["echo"].value_or(false);
  request.prompt_logprobs = echo && request.logprobs;

  std::size_t echo_bytes = 0;
  for (const Field& prompt : list_prompts(body["prompt"])) {
    const bool is_text = prompt.json().is_string();
    const std::vector<Token>& tokens = request.prompts.emplace_back(
        is_text ? prompter.encode_text(prompt, body, prompter.context) : prompt.as<std::vector<Token>>());
    if (tokens.empty()) prompt.refuse("must not be empty");
    if (!echo) continue;
    echo_bytes +=
        is_text ? prompt.json().get_ref<const std::string&>().size() : prompter.tokenizer->text_bytes(tokens);
    // The engine refuses any other n.
    check_reply_text(body["echo"], echo_bytes * std::clamp(request.n, 1, kMaxSamples));
    job.echoes.push_back(is_text ? prompt.as<std::string>()
                                 : prompter.tokenizer->decode(tokens, job.skip_special_tokens));
  }
  return job;
}

Job read_chat_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults) {
  refuse_unsupported(body);
  Job job = read_job(body, defaults);
  if (body["echo"].value_or(false)) body["echo"].refuse("is supported by /v1/completions only");
  const int top_logprobs = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) {
    job.request.logprobs = top_logprobs;
  } else if (top_logprobs != 0) {
    body["top_logprobs"].refuse("needs 'logprobs' to be true");
  }
  job.field_names["logprobs"] = "top_logprobs";
  prompter.prepare(read_chat(body), job);
  return job;
}

}  // namespace quire::api
