#include "serving/request.h"

#include <algorithm>
#include <utility>

#include "serving/errors.h"
#include "serving/footprint.h"
#include "text/utf8.h"

namespace quire::serving {
namespace {

// JSON's parser has seen to this, but a terminal or a file of plain prompts has not.
void check_utf8(const Input& input) {
  try {
    if (const auto* conversation = std::get_if<chat::Conversation>(&input)) {
      for (const chat::Message& message : conversation->messages) require_utf8(message.content, "the text");
      return;
    }
    for (const Prompt& prompt : std::get<Completion>(input).prompts) {
      if (const auto* text = std::get_if<std::string>(&prompt.content)) require_utf8(*text, "the text");
    }
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("prompt", error.what());
  }
}

TokenLimit context_limit(int max_model_len, const std::string& field) {
  return {static_cast<std::size_t>(max_model_len),
          [=](const std::string& count) { refuse_long_prompt(max_model_len, count, field); }};
}

TokenLimit tokenize_limit(const std::string& field) {
  return {
      kMaxTokenizeTokens, [=](const std::string& count) {
        refuse_request({field, fmt::format("has {} tokens, and the limit is {}", count, kMaxTokenizeTokens)});
      }};
}

void add_conversation(const chat::Conversation& conversation, const chat::Prompter& prompter,
                      int max_model_len, PreparedRequest& prepared) {
  chat::ChatPrompt prompt =
      prompter.prepare(conversation, context_limit(max_model_len, conversation.messages_field));
  prepared.request.prompts.push_back(std::move(prompt.tokens));
  prepared.grammar_source = std::move(prompt.constraint);
  prepared.constraints.thinking_budget = std::move(prompt.thinking_budget);
  prepared.syntax = std::move(prompt.syntax);
}

void add_completion(Completion completion, const chat::Prompter& prompter, int max_model_len,
                    PreparedRequest& prepared) {
  Request& request = prepared.request;
  const Tokenizer& tokenizer = prompter.tokenizer();
  const TokenLimit limit = context_limit(max_model_len, "prompt");
  prepared.grammar_source = std::move(completion.constraint);
  request.prompt_logprobs = completion.echo && request.logprobs;

  std::size_t echo_bytes = 0;
  for (Prompt& prompt : completion.prompts) {
    std::string* text = std::get_if<std::string>(&prompt.content);
    const std::vector<Token>& tokens = request.prompts.emplace_back(
        text ? prompter.encoder().encode(*text, completion.add_special_tokens, limit)
             : std::get<std::vector<Token>>(std::move(prompt.content)));
    if (tokens.empty()) refuse_request({prompt.field, "must not be empty"});
    if (!completion.echo) continue;
    echo_bytes += text ? text->size() : tokenizer.text_bytes(tokens);
    check_reply_text("echo", echo_bytes * std::clamp(request.n, 1, kMaxSamples));  // Any other n is refused.
    prepared.echoes.push_back(text ? std::move(*text)
                                   : tokenizer.decode(tokens, prepared.output.skip_special_tokens));
  }
}

// Each choice has its own copy of its prompt and of the biases.
void check_totals(const PreparedRequest& prepared) {
  const Request& request = prepared.request;
  std::size_t tokens = 0;
  for (const std::vector<Token>& prompt : request.prompts) tokens += prompt.size() * request.n;
  check_total("n", "The number of input tokens times 'n'", tokens, kMaxTokensOfChoices);
  check_total("logit_bias", "The size of 'logit_bias' times the number of choices",
              request.sampling.logit_bias.size() * request.prompts.size() * request.n, kMaxBiasesOfChoices);
  check_total("echo", "The number of logprobs that 'echo' asks for", ReplySize::of_echoes(prepared).logprobs,
              kMaxReplyLogprobs);
}

}  // namespace

PreparedRequest prepare(TextRequest request, const chat::Prompter& prompter,
                        const GenerationDefaults& defaults, const EngineInfo& engine, const Origin& origin) {
  check_utf8(request.input);
  PreparedRequest prepared{.request = std::move(request.params), .output = std::move(request.output)};
  const EncodeWatch watch = watch_tokenizer(origin);
  if (const auto* conversation = std::get_if<chat::Conversation>(&request.input)) {
    request.names.prompt = conversation->messages_field;
    add_conversation(*conversation, prompter, engine.max_model_len, prepared);
  } else {
    add_completion(std::get<Completion>(std::move(request.input)), prompter, engine.max_model_len, prepared);
  }
  origin.allowance->hold(Allowance::Use::kScratch, 0);
  if (prepared.grammar_source && prepared.grammar_source->is_json) prepared.output.stops.clear();

  Request& params = prepared.request;
  params.tenant = origin.tenant;
  params.default_seed = origin.default_seed;
  params.cache_salt.insert(0, origin.tenant);
  prepared.states_length = params.max_tokens.has_value();
  defaults.limit_length(params, engine.max_model_len);
  const auto has_room = [&](const std::vector<Token>& prompt) {
    return params.max_tokens <= engine.max_model_len - std::ssize(prompt);
  };
  if (request.context_may_end_it && !std::ranges::all_of(params.prompts, has_room)) params.max_tokens.reset();

  check_request(params, prepared.constraints, engine, request.names);
  check_totals(prepared);
  return prepared;
}

std::vector<Token> tokenize(const Input& input, const chat::Prompter& prompter, const Origin& origin) {
  check_utf8(input);
  const EncodeWatch watch = watch_tokenizer(origin);
  std::vector<Token> tokens;
  if (const auto* conversation = std::get_if<chat::Conversation>(&input)) {
    tokens = prompter.encode(*conversation, tokenize_limit(conversation->messages_field));
  } else {
    const auto& completion = std::get<Completion>(input);
    const Prompt& prompt = completion.prompts.at(0);
    const std::string* text = std::get_if<std::string>(&prompt.content);
    tokens =
        text ? prompter.encoder().encode(*text, completion.add_special_tokens, tokenize_limit(prompt.field))
             : std::get<std::vector<Token>>(prompt.content);
  }
  origin.allowance->hold(Allowance::Use::kScratch, 0);
  return tokens;
}

Input plain_input(std::string text, bool as_chat) {
  if (as_chat)
    return chat::Conversation{.messages = {{.role = chat::Role::kUser, .content = std::move(text)}}};
  return Completion{.prompts = {{std::move(text)}}};
}

int plain_max_tokens(const Input& input, const chat::Prompter& prompter, int max_model_len) {
  const int room = max_model_len - static_cast<int>(tokenize(input, prompter).size());
  return std::clamp(room, 1, kPlainPromptMaxTokens);
}

}  // namespace quire::serving
