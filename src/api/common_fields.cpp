#include "api/common_fields.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>

#include "serving/errors.h"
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

// The engine takes an empty list for none, so it is refused here, where it would ask for the impossible.
std::vector<Token> read_some_tokens(const Field& field) {
  if (!field) return {};
  auto tokens = field.as<std::vector<Token>>();
  if (tokens.empty()) field.refuse("must not be empty");
  return tokens;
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
  sampling.allowed_token_ids = read_some_tokens(body["allowed_token_ids"]);
  return sampling;
}

std::vector<std::string> read_bad_words(const Field& field) {
  std::vector<std::string> words;
  if (!field) return words;
  for (const Field& word : field.items(kMaxBadWords)) {
    words.push_back(read_short_string(word, kMaxBadWordBytes));
    if (words.back().empty()) word.refuse("must not be an empty string");
  }
  return words;
}

std::optional<serving::PromptTruncation> read_prompt_truncation(const Field& body) {
  const Field side = body["truncation_side"];
  side.expect(!side || side == "left" || side == "right", "left or right");
  const Field length = body["truncate_prompt_tokens"];
  if (!length) return std::nullopt;
  return serving::PromptTruncation{.tokens = length.as<int>(), .keeps_start = side == "right"};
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

// vLLM takes a schema as a value or as its text.
grammar::Constraint read_schema(const Field& schema) {
  if (!schema.json().is_string()) return grammar::json_schema(schema);
  Json value;
  try {
    value = parse_json_object<Json>(schema.as<std::string>());
  } catch (const std::runtime_error& error) {
    schema.refuse("cannot be read: {}", error.what());
  }
  return grammar::json_schema(schema.with_value(std::move(value)));
}

struct ConstraintKind {
  const char* key;         // In structured_outputs.
  const char* guided_key;  // In the body.
  grammar::Constraint (*read)(const Field&);
};

constexpr std::array kConstraintKinds = {
    ConstraintKind{"json", "guided_json", read_schema},
    ConstraintKind{"regex", "guided_regex", grammar::regex},
    ConstraintKind{"choice", "guided_choice", grammar::choice},
    ConstraintKind{"grammar", "guided_grammar", grammar::gbnf_or_lark},
};

// None for plain text.
std::optional<grammar::Constraint> read_response_format(const Field& format) {
  const auto type = format["type"].as<std::string>();
  if (type == "text") return std::nullopt;
  format["type"].expect(type == "json_object" || type == "json_schema", "text, json_object or json_schema");
  // llama.cpp, Fireworks and Together have the schema one level up, and with either type.
  const Field schema = one_spelling({format["json_schema"]["schema"], format["schema"]});
  if (type == "json_object" && !schema && !format["json_schema"]) return grammar::any_object(format);
  return grammar::json_schema(schema);
}

void read_reasoning(const Field& body, chat::Conversation& conversation) {
  Json& variables = conversation.variables;
  const Field thinking = body["thinking"];
  const Field reasoning = body["reasoning"];
  std::optional<bool> enabled =
      one_spelling({body["enable_thinking"], body["think"], reasoning["enabled"], reasoning["enable"]})
          .optional<bool>();
  if (thinking) {
    const auto type = thinking["type"].as<std::string>();
    thinking["type"].expect(type == "disabled" || type == "enabled" || type == "adaptive",
                            "disabled, enabled or adaptive");
    if (enabled == (type == "disabled")) thinking["type"].refuse("contradicts another field of the request");
    enabled = type != "disabled";
  }
  if (enabled) variables.emplace("enable_thinking", *enabled);
  set_reasoning_effort(conversation, one_spelling({body["reasoning_effort"], reasoning["effort"],
                                                   reasoning["reasoning_effort"]}));

  const Field budget =
      one_spelling({body["thinking_token_budget"], thinking["budget_tokens"], reasoning["max_tokens"],
                    body["thinking_budget"], body["thinking_budget_tokens"], body["max_thinking_tokens"],
                    body["reasoning_budget"], body["reasoning_budget_tokens"],
                    body["chat_template_kwargs"][chat::kBudgetVariable]});
  if (!budget) return;
  budget.expect(budget.as<int>() >= -1, "0 or more, or -1 for no limit");
  variables[chat::kBudgetVariable] = budget.as<int>();
}

}  // namespace

Field one_spelling(std::initializer_list<Field> spellings) {
  const Field* chosen = spellings.begin();
  for (const Field& field : spellings) {
    if (!field) continue;
    if (!*chosen) chosen = &field;
    if (field.json() != chosen->json())
      field.refuse("means the same as '{}', and differs from it", chosen->path());
  }
  return *chosen;
}

void ValueBudget::spend(const Json& value, const Field& blamed) {
  if (++spent_ > kMaxFreeValues)
    blamed.refuse("is past the limit of {} JSON values in a request", kMaxFreeValues);
  if (!value.is_structured()) return;
  for (const Json& inner : value) spend(inner, blamed);
}

std::vector<serving::Prompt> read_prompts(const Field& field) {
  const Json& value = field.json();
  field.expect(value.is_string() || value.is_array(),
               "a string, an array of token ids, or an array of those");
  const bool is_one = value.is_string() || value.empty() || value.front().is_number();
  std::vector<serving::Prompt> prompts;
  for (const Field& prompt : is_one ? std::vector{field} : field.items(kMaxChoices)) {
    prompt.expect(prompt.json().is_string() || prompt.json().is_array(), "a string or an array of token ids");
    prompts.push_back(prompt.json().is_string()
                          ? serving::Prompt{prompt.as<std::string>(), prompt.path()}
                          : serving::Prompt{prompt.as<std::vector<Token>>(), prompt.path()});
  }
  return prompts;
}

std::string read_short_string(const Field& field, std::size_t max_bytes) {
  auto text = field.as<std::string>();
  if (text.size() > max_bytes) field.refuse("has {} bytes, and the limit is {}", text.size(), max_bytes);
  return text;
}

std::string read_cache_salt(const Field& body) {
  return body["cache_salt"] ? read_short_string(body["cache_salt"], kMaxCacheSaltBytes) : "";
}

serving::TextRequest read_generation(const Field& body, const SamplingParams& defaults) {
  serving::TextRequest text;
  Request& request = text.params;
  request.sampling = read_sampling(body, defaults);
  read_choices(body).read_into(request.n);
  if (body["repeat_penalty"]) text.names.repetition_penalty = "repeat_penalty";
  if (const int best_of = body["best_of"].value_or(1); best_of != 1 && best_of != request.n) {
    body["best_of"].refuse("is not supported");
  }

  if (const Field limit = read_length_limit(body)) {
    request.max_tokens = limit.as<int>();
    text.names.max_tokens = limit.path();
  }
  if (const Field least = one_spelling({body["min_tokens"], body["min_new_tokens"]})) {
    request.min_tokens = least.as<int>();
    text.names.min_tokens = least.path();
  }
  body["ignore_eos"].read_into(request.ignore_eos);
  if (const Field ids = body["stop_token_ids"]) {
    ids.limit_items(kMaxStopTokenIds);
    request.stop_token_ids = ids.as<std::vector<Token>>();
  }
  request.trace_decode_token_ids = read_some_tokens(body["trace_decode_token_ids"]);
  text.bad_words = read_bad_words(body["bad_words"]);
  text.truncation = read_prompt_truncation(body);
  text.output.stops = read_stops(body);
  request.cache_salt = read_cache_salt(body);

  one_spelling({body["include_stop_str_in_output"], body["no_stop_trim"]})
      .read_into(text.output.include_stop);
  body["skip_special_tokens"].read_into(text.output.skip_special_tokens);
  body["stream"].read_into(text.output.stream);
  return text;
}

bool limits_length(const Field& body) {
  return read_length_limit(body) || read_prediction(body) || body["trace_decode_token_ids"];
}

void refuse_several_choices(const Field& body) { read_choices(body).refuse_unless(1); }

std::optional<grammar::Constraint> read_constraint(const Field& body) {
  std::optional<grammar::Constraint> constraint;
  const auto take = [&](const Field& field, std::optional<grammar::Constraint> read) {
    if (!read) return;
    if (constraint) field.refuse("cannot be combined with '{}'", constraint->field);
    constraint = std::move(read);
    constraint->field = field.path();
  };
  if (const Field format = body["response_format"]) take(format, read_response_format(format));

  const Field options = body["structured_outputs"];
  for (const Field& field :
       {options["structural_tag"], options["whitespace_pattern"], options["disable_any_whitespace"]}) {
    field.refuse_unless(false);
  }
  if (options["json_object"].value_or(false))
    take(options["json_object"], grammar::any_object(options["json_object"]));
  for (const ConstraintKind& kind : kConstraintKinds) {
    for (const Field& field : {options[kind.key], body[kind.guided_key]}) {
      if (field) take(field, kind.read(field));
    }
  }
  // The names of llama.cpp and SGLang, whose clients send an empty string for none.
  for (const auto& [key, reader] :
       {std::pair{"json_schema", &read_schema}, std::pair{"regex", &grammar::regex},
        std::pair{"grammar", &grammar::gbnf_or_lark}, std::pair{"ebnf", &grammar::gbnf_or_lark}}) {
    if (const Field field = body[key].unless("")) take(field, reader(field));
  }
  if (!constraint && options && !options.json().empty()) {
    options.refuse("needs one of json, json_object, regex, choice and grammar");
  }
  if (!options["disable_additional_properties"].value_or(true)) {
    using enum grammar::Source::Notation;
    for (grammar::Source& source : constraint->sources) {
      if (source.notation == kSchema) source.notation = kOpenSchema;
    }
  }
  return constraint;
}

void read_chat_extensions(const Field& body, chat::Conversation& conversation) {
  conversation.variables = chat::read_template_variables(body["chat_template_kwargs"]);
  read_reasoning(body, conversation);
  body["add_special_tokens"].read_into(conversation.add_special_tokens);
  std::optional<grammar::Constraint> constraint = read_constraint(body);
  if (!constraint) return;
  if (conversation.constraint) {
    serving::refuse_request(
        {constraint->field, fmt::format("cannot be combined with '{}'", conversation.constraint->field)});
  }
  conversation.constraint = std::move(constraint);
}

void set_reasoning_effort(chat::Conversation& conversation, const Field& effort) {
  if (!effort) return;
  const auto level = effort.as<std::string>();
  conversation.variables["reasoning_effort"] = level;
  conversation.variables.emplace("enable_thinking", level != "none");
}

void set_verbosity(chat::Conversation& conversation, const Field& verbosity) {
  std::vector<chat::Message>& messages = conversation.messages;
  if (!verbosity.unless("medium")) return;
  verbosity.expect(verbosity == "low" || verbosity == "high", "low, medium or high");
  if (messages.empty()) return;  // It is to be refused as such.
  if (messages.front().role != chat::Role::kSystem)
    messages.insert(messages.begin(), chat::Message{.role = chat::Role::kSystem});
  chat::append_line(messages.front().content,
                    verbosity == "low" ? "Keep your answers short." : "Give thorough, detailed answers.");
}

std::optional<chat::Role> role_named(std::string_view name) {
  if (name == "system" || name == "developer") return chat::Role::kSystem;
  if (name == "user") return chat::Role::kUser;
  if (name == "assistant") return chat::Role::kAssistant;
  return name == "tool" ? std::optional(chat::Role::kTool) : std::nullopt;
}

std::string read_tool_name(const Field& name) {
  auto text = name.as<std::string>();
  name.expect(!text.empty() && text.size() <= kMaxToolNameBytes &&
                  std::ranges::all_of(text, chat::may_be_in_tool_name),
              fmt::format("1 to {} bytes of letters, digits and _-.:/", kMaxToolNameBytes));
  return text;
}

chat::Tool read_tool(const Field& function, std::string_view schema_key) {
  function.expect(function.json().is_object(), "an object");
  const std::string name = read_tool_name(function["name"]);
  const Field schema = function[schema_key];
  schema.expect(!schema || schema.json().is_object(), "a JSON schema");
  return {.name = name,
          .description = function["description"].value_or<std::string>(""),
          .parameters = schema,
          .strict = function["strict"].value_or(false)};
}

void add_tools(chat::Conversation& conversation, std::vector<chat::Tool> added, const Field& messages) {
  std::vector<chat::Tool>& tools = conversation.tools;
  std::map<std::string, std::size_t> places;
  for (std::size_t place = 0; place < tools.size(); ++place) places.emplace(tools[place].name, place);
  for (chat::Tool& tool : added) {
    const auto [place, is_new] = places.emplace(tool.name, tools.size());
    if (is_new) {
      tools.push_back(std::move(tool));
    } else {
      tools[place->second] = std::move(tool);
    }
  }
  if (tools.size() > kMaxTools) messages.refuse("adds tools past the limit of {}", kMaxTools);
}

void allow_tools(chat::Conversation& conversation, const std::vector<Field>& names) {
  std::set<std::string> allowed;
  for (const Field& name : names) {
    const std::string& text = *allowed.insert(name.as<std::string>()).first;
    name.expect(std::ranges::count(conversation.tools, text, &chat::Tool::name) > 0,
                "the name of one of the tools");
  }
  std::erase_if(conversation.tools, [&](const chat::Tool& tool) { return !allowed.contains(tool.name); });
}

Json read_arguments(const Field& text, ValueBudget& budget) {
  Json arguments = chat::parse_arguments(text.as<std::string>());
  budget.spend(arguments, text);
  return arguments;
}

chat::ToolChoice read_tool_mode(const Field& mode, std::string_view kind) {
  if (mode.json() == "none") return chat::ToolChoice::kNone;
  if (mode.json() == "required") return chat::ToolChoice::kRequired;
  mode.expect(!mode || mode.json() == "auto", kind);
  return chat::ToolChoice::kAuto;
}

void require_tool(chat::Conversation& conversation, const Field& name) {
  conversation.tool_choice = chat::ToolChoice::kRequired;
  conversation.required_tool = name.as<std::string>();
  name.expect(std::ranges::count(conversation.tools, *conversation.required_tool, &chat::Tool::name) > 0,
              "the name of one of the tools");
}

}  // namespace quire::api
