#include "text/builtin_chat.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "base/field.h"
#include "base/meta_layout.h"
#include "model_files/model_files.h"
#include "text/jinja/strings.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr Token kLlama2Begin = 1;
constexpr Token kLlama2End = 2;
constexpr int kLlama2Tokens = 32000;

// Neither format spells a token in its own text, so all text is quoted.
struct PieceEncoder {
  void append(std::string_view text, std::vector<Token>& tokens) const {
    const std::vector<Token> ids =
        tokenizer->encode_chat(MarkedText(text, /*quoted=*/true), control, /*add_special_tokens=*/false);
    tokens.insert(tokens.end(), ids.begin(), ids.end());
  }

  const Tokenizer* tokenizer;
  ControlTokens control;
};

PieceEncoder piece_encoder(const Tokenizer& tokenizer, bool quotes, const std::vector<Token>& role_tokens) {
  ControlTokens control(quotes ? tokenizer.vocab_size() : 0);
  for (Token id = 0; id < std::ssize(control); ++id) {
    control[id] = tokenizer.is_special(id) || std::ranges::count(role_tokens, id) > 0;
  }
  return {&tokenizer, std::move(control)};
}

// Each exchange is <s>, "[INST] question [/INST] answer " and </s>. A system message opens the first
// question.
std::vector<Token> llama2_chat(const PieceEncoder& encoder, std::span<const ChatMessage> messages,
                               ChatOptions options) {
  std::string system;
  if (messages.size() > 1 && messages[0].role == "system") {
    system = fmt::format("<<SYS>>\n{}\n<</SYS>>\n\n", messages[0].content);
    messages = messages.subspan(1);
  }
  std::vector<Token> tokens;
  std::string exchange;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const bool is_question = i % 2 == 0;
    if (messages[i].role != (is_question ? "user" : "assistant")) {
      fail(
          "in Llama 2's format, user and assistant take turns, in that order, after at most one system "
          "message");
    }
    const std::string content = (i == 0 ? system : "") + messages[i].content;
    exchange += fmt::format("{} {}", is_question ? "[INST]" : "", jinja::stripped(content));
    if (options.continue_final_message && i + 1 == messages.size()) break;
    if (is_question) {
      exchange += " [/INST]";
      continue;
    }
    tokens.push_back(kLlama2Begin);
    encoder.append(exchange + ' ', tokens);
    tokens.push_back(kLlama2End);
    exchange.clear();
  }
  if (!exchange.empty()) {
    tokens.push_back(kLlama2Begin);
    encoder.append(jinja::stripped(exchange), tokens);
  }
  return tokens;
}

// Models that are tuned to another format mostly add tokens for it. Copies of Llama 2 add only one to pad.
bool is_laid_out_as_llama2(const Tokenizer& tokenizer) {
  if (tokenizer.name_of(kLlama2Begin) != "<s>" || tokenizer.name_of(kLlama2End) != "</s>") return false;
  for (Token id = kLlama2End + 1; id < tokenizer.vocab_size(); ++id) {
    if (id < kLlama2Tokens && !tokenizer.is_special(id)) continue;
    if (tokenizer.name_of(id) != "<pad>" && tokenizer.name_of(id) != "[PAD]") return false;
  }
  return true;
}

// A tuned model, such as Vicuna, may differ from Llama 2 in nothing but the name that it was saved under.
bool may_be_llama2(const Field& config) {
  const Json name = config["_name_or_path"].json();
  if (config["model_type"] != "llama") return false;
  const std::string text = name.is_string() ? name.get<std::string>() : "";
  const auto folded = [](unsigned char letter) { return std::tolower(letter); };
  return text.empty() || !std::ranges::search(text, std::string_view("llama"), {}, folded).empty();
}

struct RoleTokens {
  Token user, assistant;
};

// The system message, and then each message after its role's token. Nothing ends a message.
std::vector<Token> baichuan_chat(const PieceEncoder& encoder, RoleTokens roles,
                                 std::span<const ChatMessage> messages, ChatOptions options) {
  std::vector<Token> tokens;
  for (const ChatMessage& message : messages) {
    if (message.role != "system") {
      tokens.push_back(message.role == "user" ? roles.user : roles.assistant);
    } else if (&message != messages.data()) {
      fail("in Baichuan's format, only the first message may be a system message");
    }
    encoder.append(message.content, tokens);
  }
  if (options.add_generation_prompt && messages.back().role != "assistant") tokens.push_back(roles.assistant);
  return tokens;
}

// Only the chat models have these.
std::optional<RoleTokens> read_role_tokens(const Field& file, const Tokenizer& tokenizer) {
  if (!file["user_token_id"]) return std::nullopt;
  const auto read = [&](const char* key) { return file[key].in_range(0, tokenizer.vocab_size() - 1); };
  return RoleTokens{read("user_token_id"), read("assistant_token_id")};
}

}  // namespace

BuiltinChat find_builtin_chat(const fs::path& model, const Tokenizer& tokenizer, bool quotes) {
  const ModelFiles files(model);
  const Field config = files.json_if_present("config.json");
  if (config["model_type"] == "baichuan") {
    const std::optional<RoleTokens> roles =
        read_role_tokens(files.json_if_present("generation_config.json"), tokenizer);
    if (!roles) return {};
    spdlog::info(
        "The model has no chat template: chat uses Baichuan's format, with the role tokens {} and {}",
        roles->user, roles->assistant);
    return std::bind_front(baichuan_chat, piece_encoder(tokenizer, quotes, {roles->user, roles->assistant}),
                           *roles);
  }
  if ((is_meta_folder(model) || may_be_llama2(config)) && is_laid_out_as_llama2(tokenizer)) {
    spdlog::info(
        "The model has no chat template and looks like Llama 2: chat uses Llama-2-chat's format. "
        "If it was tuned to another, give --chat-template");
    return std::bind_front(llama2_chat, piece_encoder(tokenizer, quotes, {}));
  }
  return {};
}

}  // namespace quire
