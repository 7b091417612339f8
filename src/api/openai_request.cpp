#include "api/openai_request.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "api/job_limits.h"
#include "api/limits.h"
#include "api/openai_chat.h"
#include "api/shape.h"
#include "api/unread_fields.h"
#include "engine/request_checks.h"
#include "text/utf8.h"

namespace quire::api {
namespace {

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
    biases[token] = field.with_value(value).as<float>();
  }
  return biases;
}

SamplingParams read_sampling(const Field& body, SamplingParams sampling) {
  // An empty list is llama.cpp's default.
  if (const Field bias = body["logit_bias"].unless(Json::array()))
    sampling.logit_bias = read_logit_bias(bias);
  one_spelling({body["repetition_penalty"], body["repeat_penalty"]}).read_into(sampling.repetition_penalty);
  body["frequency_penalty"].read_into(sampling.frequency_penalty);
  body["presence_penalty"].read_into(sampling.presence_penalty);
  // Quire's penalties look at all tokens, and llama.cpp's at a window.
  const Field window = body["repeat_last_n"];
  if (sampling.repetition_penalty != 1 || sampling.frequency_penalty != 0 || sampling.presence_penalty != 0) {
    window.refuse_unless(-1);
  }
  // As in transformers: without sampling, the temperature does not matter.
  const std::optional<bool> samples = body["do_sample"].optional<bool>();
  if (samples == true && sampling.temperature == 0) sampling.temperature = 1;
  body["temperature"].read_into(sampling.temperature);
  if (samples == false) sampling.temperature = 0;
  body["min_p"].read_into(sampling.min_p);
  body["top_k"].read_into(sampling.top_k);
  body["top_p"].read_into(sampling.top_p);
  sampling.seed =
      one_spelling({body["seed"], body["random_seed"], body["sampling_seed"]}).optional<std::uint64_t>();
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
  body["parallel_tool_calls"].optional<bool>();  // Either holds where there are no calls.
}

// "prompt" is a text, a list of token ids, or a list of either.
std::vector<Field> list_prompts(const Field& field) {
  const Json& value = field.json();
  field.expect(value.is_string() || value.is_array(),
               "a string, an array of token ids, or an array of those");
  if (value.is_string() || value.empty() || value.front().is_number()) return {field};
  return field.items(kMaxPrompts);
}

std::vector<std::string> read_stops(const Field& body) {
  std::vector<std::string> stops;
  for (const char* key : {"stop", "stop_sequences", "stop_strings", "stop_words"}) {
    const Field field = body[key];
    if (!field) continue;
    field.expect(field.json().is_string() || field.json().is_array(), "a string or an array of strings");
    for (const Field& stop : field.json().is_array() ? field.items(kMaxStops) : std::vector{field}) {
      stops.push_back(read_short_string(stop, kMaxStopBytes));
      if (stops.back().empty()) stop.refuse("must not be an empty string");
    }
    if (stops.size() > kMaxStops)
      field.refuse("is past the limit of {} stop strings in a request", kMaxStops);
  }
  return stops;
}

Field read_choices(const Field& body) {
  return one_spelling({body["n"], body["n_cmpl"], body["num_return_sequences"]});
}

// In llama.cpp and Ollama, -1 and -2 ask for no limit.
Field read_prediction(const Field& body) { return one_spelling({body["n_predict"], body["num_predict"]}); }

// Of OpenAI's three names, the newest wins.
Field read_length_limit(const Field& body) {
  Field openai = body["max_tokens"];
  for (const Field& newer : {body["max_completion_tokens"], body["max_output_tokens"]}) {
    if (!newer) continue;
    openai.optional<int>();  // The one that loses must still be a number.
    openai = newer;
  }
  return one_spelling({openai, body["max_new_tokens"], body["max_gen_len"], body["max_tokens_to_sample"],
                       read_prediction(body).unless(-1).unless(-2)});
}

// The engine's refusals of `field` are then in the caller's words.
template <typename T>
void read_as(const char* engine_name, const Field& field, Job& job, T& target) {
  if (!field) return;
  target = field.as<int>();
  if (field.path() != engine_name) job.field_names[engine_name] = field.path();
}

}  // namespace

bool limits_length(const Field& body) { return read_length_limit(body) || read_prediction(body); }

void refuse_several_choices(const Field& body) { read_choices(body).refuse_unless(1); }

Job read_job(const Field& body, const SamplingParams& defaults) {
  Job job;
  Request& request = job.request;
  request.sampling = read_sampling(body, defaults);
  read_choices(body).read_into(request.n);
  if (body["repeat_penalty"]) job.field_names["repetition_penalty"] = "repeat_penalty";
  if (const int best_of = body["best_of"].value_or(1); best_of != 1 && best_of != request.n) {
    body["best_of"].refuse("is not supported");
  }

  read_as("max_tokens", read_length_limit(body), job, request.max_tokens);
  read_as("min_tokens", one_spelling({body["min_tokens"], body["min_new_tokens"]}), job, request.min_tokens);
  body["ignore_eos"].read_into(request.ignore_eos);
  if (const Field ids = body["stop_token_ids"]) {
    ids.limit_items(kMaxStopTokenIds);
    request.stop_token_ids = ids.as<std::vector<Token>>();
  }
  job.stops = read_stops(body);
  if (body["cache_salt"]) request.cache_salt = read_short_string(body["cache_salt"], kMaxCacheSaltBytes);

  one_spelling({body["include_stop_str_in_output"], body["no_stop_trim"]}).read_into(job.include_stop);
  body["skip_special_tokens"].read_into(job.skip_special_tokens);
  body["stream"].read_into(job.stream);
  return job;
}

Job read_completion(const Field& body, const Prompter& prompter, const SamplingParams& defaults) {
  constexpr int kDefaultMaxTokens = 16;
  refuse_fields_of_chat(body);
  Job job = read_job(body, defaults);
  Request& request = job.request;
  if (!limits_length(body)) request.max_tokens = std::max(kDefaultMaxTokens, request.min_tokens);
  request.logprobs = body["logprobs"].optional<int>();
  job.shape = read_shape(body);
  const bool echo = body["echo"].value_or(false);
  request.prompt_logprobs = echo && request.logprobs;
  body["add_special_tokens"].optional<bool>();  // It is for the prompts that are text.
  const std::vector<Field> prompts = list_prompts(body["prompt"]);
  refuse_unread(body, Output::kGeneration);

  std::size_t echo_bytes = 0;
  for (const Field& prompt : prompts) {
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
  Job job = read_job(body, defaults);
  if (body["echo"].value_or(false)) body["echo"].refuse("is supported by /v1/completions only");
  const int top_logprobs = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) {
    job.request.logprobs = top_logprobs;
  } else if (top_logprobs != 0) {
    body["top_logprobs"].refuse("needs 'logprobs' to be true");
  }
  job.field_names["logprobs"] = "top_logprobs";
  body["include_reasoning"].optional<bool>();  // The reply's format honours it.
  const Conversation conversation = read_chat(body);
  refuse_unread(body, Output::kGeneration);
  prompter.prepare(conversation, job);
  return job;
}

}  // namespace quire::api
