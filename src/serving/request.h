// The typed request that every front end makes, and its way to token ids. It needs no engine.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "chat/prompter.h"
#include "engine/request_checks.h"
#include "serving/generation_defaults.h"
#include "serving/origin.h"

namespace quire::serving {

// The limits that no single field shows. Those of the sampling parameters, n and the context are the
// engine's.
inline constexpr std::size_t kMaxTokensOfChoices = 1 << 25;  // 128 choices of a prompt of 262,144 tokens.
inline constexpr std::size_t kMaxBiasesOfChoices = 1 << 22;
inline constexpr std::size_t kMaxTokenizeTokens = 1 << 22;  // Also to detokenize and to count.

struct Prompt {
  std::variant<std::string, std::vector<Token>> content;
  std::string field = "prompt";  // The caller's name for it.
};

// Prompts to continue, as they are.
struct Completion {
  std::vector<Prompt> prompts;
  bool add_special_tokens = true;  // To those that are text.
  bool echo = false;               // Each choice starts with its prompt.
  std::optional<grammar::Constraint> constraint;
};

using Input = std::variant<Completion, chat::Conversation>;

// How tokens become the text of a reply.
struct OutputOptions {
  std::vector<std::string> stops;
  bool include_stop = false;  // Show the stop string or token that ended a choice.
  bool skip_special_tokens = true;
  bool stream = false;
  bool with_ids = false;
  bool with_prompt_ids = false;
  std::optional<int> prompt_logprobs;  // With so many top logprobs. They are apart from those of an echo.
  bool reports_prompt_once = false;    // And not with each choice.
};

// Cuts each prompt to a length. A text keeps the special tokens that the tokenizer has put around it.
struct PromptTruncation {
  static constexpr int kToFit = -1;  // Leaves room for max_tokens.

  int tokens = kToFit;
  bool keeps_start = false;
};

struct TextRequest {
  Input input;
  Request
      params;  // All but the prompts, and what the Origin says. Its sampling starts as the model's defaults.
  OutputOptions output;
  bool context_may_end_it = false;  // A max_tokens that the context has no room for is no error.
  FieldNames names;
  std::vector<std::string> bad_words;  // They become params.sampling.bad_words_token_ids.
  std::optional<PromptTruncation> truncation;
};

// A request that is within every limit, and that the engine will accept.
struct PreparedRequest {
  Request request;
  OutputOptions output;
  std::optional<chat::OutputSyntax> syntax;  // Only in a conversation.
  std::vector<std::string> echoes;  // Empty, or for each prompt the text that its choices start with.
  std::optional<grammar::Constraint> grammar_source;
  OutputConstraints constraints;  // The grammar is compiled once there is room for the request.
  bool states_length = false;     // Its max_tokens is not the checkpoint's default.
};

// Encodes the input, applies the model's defaults and checks the whole, once. Throws InvalidRequest in the
// caller's field names.
PreparedRequest prepare(TextRequest request, const chat::Prompter& prompter,
                        const GenerationDefaults& defaults, const EngineInfo& engine,
                        const Origin& origin = {});

// The tokens that prepare() would make of a conversation or a first prompt, even if they overflow the
// context.
std::vector<Token> tokenize(const Input& input, const chat::Prompter& prompter, const Origin& origin = {});

// A text from a command line or a file: as a user's message, or as a prompt to continue.
Input plain_input(std::string text, bool as_chat);

// Its default max_tokens, which shrinks to fit the context. The API's own, 16, is less than a sentence.
inline constexpr int kPlainPromptMaxTokens = 256;
int plain_max_tokens(const Input& input, const chat::Prompter& prompter, int max_model_len);

}  // namespace quire::serving
