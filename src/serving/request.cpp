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

// Holds a request's prompts to the context, or cuts them as it asks.
class PromptFitter {
 public:
  PromptFitter(const TextRequest& request, const Tokenizer& tokenizer, int max_model_len)
      : tokenizer_(&tokenizer), max_model_len_(max_model_len), truncation_(request.truncation) {
    if (!truncation_) return;
    int& length = truncation_->tokens;
    if (length == PromptTruncation::kToFit) {
      const int output = output_limit(request.params).value_or(std::max(request.params.min_tokens, 1));
      length = std::max(1, max_model_len - std::max(output, 0));
    } else if (length < 1 || length > max_model_len) {
      refuse_request(
          {"truncate_prompt_tokens",
           fmt::format("must be -1 or from 1 to the context length, {}, not {}", max_model_len, length)});
    }
  }

  TokenLimit limit(const std::string& field) const {
    return truncation_ ? tokenize_limit(field) : context_limit(max_model_len_, field);
  }

  // Returns whether it was too long.
  bool cut(std::vector<Token>& tokens, bool has_special_tokens) const {
    if (!truncation_ || std::ssize(tokens) <= truncation_->tokens) return false;
    const std::vector<Token> added = has_special_tokens ? tokenizer_->encode("", true) : std::vector<Token>();
    const auto leading = std::ranges::mismatch(added, tokens).in1 - added.begin();
    auto spared = truncation_->keeps_start ? std::ssize(added) - leading : leading;
    if (std::ssize(added) > truncation_->tokens) spared = 0;
    const auto start = tokens.begin() + (truncation_->keeps_start ? truncation_->tokens - spared : spared);
    tokens.erase(start, start + (std::ssize(tokens) - truncation_->tokens));
    tokens.shrink_to_fit();
    return true;
  }

 private:
  const Tokenizer* tokenizer_;
  int max_model_len_;
  std::optional<PromptTruncation> truncation_;
};

void add_conversation(const chat::Conversation& conversation, const chat::Prompter& prompter,
                      const PromptFitter& fitter, PreparedRequest& prepared) {
  chat::ChatPrompt prompt = prompter.prepare(conversation, fitter.limit(conversation.messages_field));
  fitter.cut(prompt.tokens, conversation.add_special_tokens);
  prepared.request.prompts.push_back(std::move(prompt.tokens));
  prepared.grammar_source = std::move(prompt.constraint);
  prepared.constraints.thinking_budget = std::move(prompt.thinking_budget);
  prepared.syntax = std::move(prompt.syntax);
}

void add_completion(Completion completion, const chat::Prompter& prompter, const PromptFitter& fitter,
                    PreparedRequest& prepared) {
  Request& request = prepared.request;
  const Tokenizer& tokenizer = prompter.tokenizer();
  const TokenLimit limit = fitter.limit("prompt");
  prepared.grammar_source = std::move(completion.constraint);

  std::size_t echo_bytes = 0;
  for (Prompt& prompt : completion.prompts) {
    std::string* text = std::get_if<std::string>(&prompt.content);
    std::vector<Token>& tokens = request.prompts.emplace_back(
        text ? prompter.encoder().encode(*text, completion.add_special_tokens, limit)
             : std::get<std::vector<Token>>(std::move(prompt.content)));
    if (tokens.empty()) refuse_request({prompt.field, "must not be empty"});
    if (fitter.cut(tokens, text && completion.add_special_tokens)) text = nullptr;
    if (!completion.echo) continue;
    echo_bytes += text ? text->size() : tokenizer.text_bytes(tokens);
    check_reply_text("echo", echo_bytes * std::clamp(request.n, 1, kMaxSamples));  // Any other n is refused.
    prepared.echoes.push_back(text ? std::move(*text)
                                   : tokenizer.decode(tokens, prepared.output.skip_special_tokens));
  }
}

// The engine scores a prompt once, for an echo and a report alike.
void ask_for_prompt_logprobs(PreparedRequest& prepared) {
  Request& request = prepared.request;
  const std::optional<int> echoed = prepared.echoes.empty() ? std::nullopt : request.logprobs;
  const std::optional<int> reported = prepared.output.prompt_logprobs;
  request.prompt_logprobs = echoed || reported;
  // One that is negative goes on, to be refused.
  if (reported) request.prompt_top_logprobs = *reported < 0 ? reported : std::max(reported, echoed);
}

// A word has other tokens after a space than at the start of a text.
std::vector<std::vector<Token>> encode_bad_words(const std::vector<std::string>& words,
                                                 const Tokenizer& tokenizer) {
  std::vector<std::vector<Token>> encoded;
  for (const std::string& written : words) {
    const std::size_t start = written.find_first_not_of(" \t\n\r");
    const std::string word = start == std::string::npos ? written : written.substr(start);
    encoded.push_back(tokenizer.encode(word, /*add_special_tokens=*/false));
    encoded.push_back(tokenizer.encode(" " + word, /*add_special_tokens=*/false));
  }
  return encoded;
}

// Each choice has its own copy of its prompt and of the biases.
void check_totals(const PreparedRequest& prepared) {
  const Request& request = prepared.request;
  std::size_t tokens = 0;
  for (const std::vector<Token>& prompt : request.prompts) tokens += prompt.size() * request.n;
  check_total("n", "The number of input tokens times 'n'", tokens, kMaxTokensOfChoices);
  check_total("logit_bias", "The size of 'logit_bias' times the number of choices",
              request.sampling.logit_bias.size() * request.prompts.size() * request.n, kMaxBiasesOfChoices);
  const std::string field = prepared.output.prompt_logprobs ? "prompt_logprobs" : "echo";
  check_total(field, fmt::format("The number of logprobs that '{}' asks for", field),
              ReplySize::of_prompts(prepared).logprobs, kMaxReplyLogprobs);
}

}  // namespace

PreparedRequest prepare(TextRequest request, const chat::Prompter& prompter,
                        const GenerationDefaults& defaults, const EngineInfo& engine, const Origin& origin) {
  check_utf8(request.input);
  const PromptFitter fitter(request, prompter.tokenizer(), engine.max_model_len);
  PreparedRequest prepared{.request = std::move(request.params), .output = std::move(request.output)};
  const EncodeWatch watch = watch_tokenizer(origin);
  if (const auto* conversation = std::get_if<chat::Conversation>(&request.input)) {
    request.names.prompt = conversation->messages_field;
    add_conversation(*conversation, prompter, fitter, prepared);
  } else {
    add_completion(std::get<Completion>(std::move(request.input)), prompter, fitter, prepared);
  }
  if (!request.bad_words.empty()) {
    prepared.request.sampling.bad_words_token_ids = encode_bad_words(request.bad_words, prompter.tokenizer());
    request.names.bad_words = "bad_words";
  }
  ask_for_prompt_logprobs(prepared);
  request.names.prompt_top_logprobs = "prompt_logprobs";
  origin.allowance->hold(Allowance::Use::kScratch, 0);
  if (prepared.grammar_source && prepared.grammar_source->is_json) prepared.output.stops.clear();

  Request& params = prepared.request;
  params.tenant = origin.tenant;
  params.default_seed = origin.default_seed;
  params.cache_salt.insert(0, origin.tenant);
  prepared.states_length = params.max_tokens.has_value();
  if (params.trace_decode_token_ids.empty()) defaults.limit_length(params, engine.max_model_len);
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
