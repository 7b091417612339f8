// The fields that every wire format reads alike, in the spellings of OpenAI, vLLM, llama.cpp and others.
// Types and the limits here are checked as they are read, and ranges by serving::prepare().
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "base/field.h"
#include "serving/request.h"

namespace quire::api {

inline constexpr std::size_t kMaxMessages = 16384;
inline constexpr std::size_t kMaxTools = 1024;
inline constexpr std::size_t kMaxToolNameBytes = 256;
inline constexpr std::size_t kMaxStops = 256;
inline constexpr std::size_t kMaxStopBytes = 1024;
inline constexpr std::size_t kMaxStopTokenIds = 1024;
inline constexpr std::size_t kMaxBadWords = 4096;
inline constexpr std::size_t kMaxBadWordBytes = 256;
inline constexpr std::size_t kMaxCacheSaltBytes = 1024;
inline constexpr std::size_t kMaxFreeValues = 1 << 20;

// All that a body says: what to generate, and how its format's writer is to write the reply. The tools'
// schemas stay in the body, which must live until the request has been prepared.
template <typename ReplyOptions>
struct WireRequest {
  serving::TextRequest request;
  ReplyOptions reply;
};

// Of the names that engines have for one thing: the first that is present, or an absent Field. Refuses two
// that differ.
Field one_spelling(std::initializer_list<Field> spellings);

// Bounds the JSON of free form in a request, which is copied several times on its way to the template.
class ValueBudget {
 public:
  // Refuses `blamed` once there have been more than kMaxFreeValues.
  void spend(const Json& value, const Field& blamed);

 private:
  std::size_t spent_ = 0;
};

// A text, a list of token ids, or a list of either.
std::vector<serving::Prompt> read_prompts(const Field& field);

std::string read_short_string(const Field& field, std::size_t max_bytes);
std::string read_cache_salt(const Field& body);

// All but the input: sampling, n, the limits on length, stops, truncation, cache_salt and stream.
serving::TextRequest read_generation(const Field& body, const SamplingParams& defaults);

// Whether `body` says how long the output may be.
bool limits_length(const Field& body);

// For the formats whose replies have room for one choice.
void refuse_several_choices(const Field& body);

// response_format, vLLM's structured_outputs and guided_* fields, and json_schema, regex, grammar and ebnf.
std::optional<grammar::Constraint> read_constraint(const Field& body);

// What every conversation may have: chat_template_kwargs, the settings for reasoning, add_special_tokens and
// an output constraint.
void read_chat_extensions(const Field& body, chat::Conversation& conversation);

// Hands `effort`, if present, to the template. "none" turns reasoning off, unless the variables say
// otherwise.
void set_reasoning_effort(chat::Conversation& conversation, const Field& effort);

// Models have no setting for it, so "low" and "high" add a sentence to the system message.
void set_verbosity(chat::Conversation& conversation, const Field& verbosity);

// Nothing for a name that is no role. "developer" is kSystem.
std::optional<chat::Role> role_named(std::string_view name);

std::string read_tool_name(const Field& name);

// Reads name, description, strict, and the schema under `schema_key`.
chat::Tool read_tool(const Field& function, std::string_view schema_key);

// For tools that the messages have brought in. Each replaces any tool of its name.
void add_tools(chat::Conversation& conversation, std::vector<chat::Tool> added, const Field& messages);

// Hides all tools but those with these names, each of which must be among the conversation's.
void allow_tools(chat::Conversation& conversation, const std::vector<Field>& names);

// A tool call's arguments, as text. The body's limits have not seen the JSON inside its strings.
Json read_arguments(const Field& text, ValueBudget& budget);

// OpenAI's "none", "auto" or "required", or absent. A refusal says that it must be `kind`.
chat::ToolChoice read_tool_mode(const Field& mode, std::string_view kind);

// Forces one call of the tool with this name, which must be among the conversation's.
void require_tool(chat::Conversation& conversation, const Field& name);

}  // namespace quire::api
