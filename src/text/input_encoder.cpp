#include "text/input_encoder.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "model_files/sentence_modules.h"
#include "text/tokenizer_config.h"
#include "text/truncation.h"
#include "text/utf8.h"

namespace quire {
namespace {

// The prompt that Qwen3-Reranker was trained on, as its model card gives it.
constexpr const char* kQwenRankingTemplate = R"(<|im_start|>system
Judge whether the Document meets the requirements based on the Query and the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>
<|im_start|>user
<Instruct>: {{ messages[0].content if messages[0].role == "system" else "Given a web search query, retrieve relevant passages that answer the query" }}
<Query>: {{ messages[-2].content }}
<Document>: {{ messages[-1].content }}<|im_end|>
<|im_start|>assistant
<think>

</think>{{ "\n\n" }})";

void append_framed_text(const Frame& frame, Frame::Part text, std::vector<Frame::Part>& parts) {
  for (const Token token : frame.before) parts.push_back({Frame::Part::kToken, text.type, token});
  parts.push_back(text);
  for (const Token token : frame.after) parts.push_back({Frame::Part::kToken, text.type, token});
}

// The settings with which sentence-transformers would make other tokens of a text.
void refuse_other_tokens(const Field& config) {
  for (const char* key : {"query_length", "document_length", "query_expansion"})
    config[key].refuse_unless(nullptr);
  for (const char* group : {"text", "common"}) {
    const Field options = config["processing_kwargs"][group];
    options["add_special_tokens"].refuse_unless(true);
    options["truncation"].unless("longest_first").refuse_unless(true);
  }
}

bool truncates(const InputOptions& options) { return options.truncation != InputOptions::Truncation::kNone; }

TextEnds read_ends(std::span<const std::string_view> texts, const TextEnds::Encode& encode,
                   const InputOptions& options) {
  return {texts, encode, options.limit.tokens, options.truncation == InputOptions::Truncation::kLeft};
}

// Less a character that the cut has broken.
std::string text_of_kept(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  const auto is_broken = [](char32_t code) { return code == U'\uFFFD'; };
  const std::string text = tokenizer.decode(tokens, /*skip_special_tokens=*/false);
  return std::string(trim_start(trim_end(text, is_broken), is_broken));
}

void refuse_input(const InputOptions& options, std::size_t tokens, bool is_exact) {
  options.limit.refuse(fmt::format("{}{}", is_exact ? "" : "at least ", tokens));
}

}  // namespace

InputEncoder::InputEncoder(const PromptEncoder& encoder, bool ranks_in_chat)
    : encoder_(&encoder), ranks_in_chat_(ranks_in_chat) {
  const Frame frame = encoder.tokenizer().frame();
  gives_types_ = frame.gives_types;
  append_framed_text(frame, {Frame::Part::kFirstText}, single_);
  pair_ = frame.pair;
  if (pair_.empty()) {
    pair_ = single_;
    append_framed_text(frame, {Frame::Part::kSecondText, 1}, pair_);
  }

  const ModelFiles files(encoder.source().model_folder);
  read_prompts(files);
  for (const SentenceModule& module : read_sentence_modules(files)) {
    if (module.kind == "Pooling") files.json(module.config())["include_prompt"].read_into(pools_prompt_);
  }

  const Field config = read_transformer_config(files);
  const Field message = config["modality_config"]["message"];
  const Field variables = config["processing_kwargs"]["chat_template"];
  refuse_other_tokens(config);
  if (read_tokenizer_config(files).truncates_left) usual_truncation_ = InputOptions::Truncation::kLeft;
  variables.expect(!variables || variables.json().is_object(), "an object");
  if (encoder.chat_template() && (message || ranks_in_chat)) {
    chat_ = Chat{.format = *encoder.chat_template(),
                 .variables = std::make_shared<const Json>(variables ? variables.json() : Json::object()),
                 .has_typed_content = message["format"] == "structured"};
  }
  if (ranks_in_chat) {
    choose_ranking_chat(message || encoder.source().chat_template);
  } else if (message && !chat_) {
    message.refuse("needs a chat template, and this model has none: give one with --chat-template");
  }
  if (chat_ && encoder.source().quotes_messages) {
    chat_->control =
        chat_->format.control_tokens(encoder.tokenizer(), fmt::format("{}{}", kResultOpener, kResultCloser));
  }
}

void InputEncoder::read_prompts(const ModelFiles& files) {
  const Field config = files.json_if_present(kSentenceConfigFile);
  for (const auto& [name, text] : config["prompts"].members()) {
    prompts_.push_back({std::string(name), text.value_or<std::string>("")});
  }
  const Field name = config["default_prompt_name"];
  if (!name) return;
  const auto prompt = std::ranges::find(prompts_, name.as<std::string>(), &NamedPrompt::name);
  if (prompt == prompts_.end()) name.refuse_value("must be the name of one of the prompts");
  default_prompt_ = prompt->text;
}

// A template for ordinary chats may write any role, so one that was not chosen for this must name the two.
void InputEncoder::choose_ranking_chat(bool is_configured) {
  if (chat_ && (is_configured || (chat_->format.mentions("query") && chat_->format.mentions("document")))) {
    constexpr std::array<std::string_view, 2> kProbes = {"QUERY_PROBE", "DOCUMENT_PROBE"};
    std::string problem = "it leaves one out";
    try {
      const std::string text = render(kProbes, default_prompt_).str();
      if (text.find(kProbes[0]) != std::string::npos && text.find(kProbes[1]) != std::string::npos) return;
    } catch (const ChatRefusal& refusal) {
      problem = fmt::format("such a chat {}", refusal.what());
    }
    if (is_configured) {
      fail(
          R"(a reranker's chat template must write the messages of the roles "query" and "document", but {})",
          problem);
    }
  }
  const auto is_token = [&](const char* text) {
    return encoder_->tokenizer().encode(text, false).size() == 1;
  };
  if (!is_token("<|im_start|>") || !is_token("<|im_end|>")) {
    fail(
        R"(the prompt with which this model ranks is not known: give --chat-template a template that writes )"
        R"(the messages of the roles "query" and "document")");
  }
  chat_ = Chat{.format = ChatTemplate::from_source(kQwenRankingTemplate),
               .variables = std::make_shared<const Json>(Json::object())};
}

EncodedInput InputEncoder::encode(std::string_view text, const InputOptions& options) const {
  // What a reranker is given alone is a prompt that has been written out.
  if (ranks_in_chat_) return encode_framed({&text, 1}, options.prompt.value_or(""), options);
  const std::string& prompt = options.prompt ? *options.prompt : default_prompt_;
  return chat_ ? encode_in_chat({&text, 1}, prompt, options) : encode_framed({&text, 1}, prompt, options);
}

EncodedInput InputEncoder::encode_pair(std::string_view query, std::string_view document,
                                       const InputOptions& options) const {
  const std::array texts = {query, document};
  const std::string& prompt = options.prompt ? *options.prompt : default_prompt_;
  return chat_ ? encode_in_chat(texts, prompt, options) : encode_framed(texts, prompt, options);
}

std::string InputEncoder::cut(std::string_view text, std::size_t tokens, bool keeps_last) const {
  const Tokenizer& tokenizer = encoder_->tokenizer();
  const TextEnds ends(
      {&text, 1}, [&](std::string_view part) { return tokenizer.encode(part, false); }, tokens, keeps_last);
  const TextEnds::Kept kept = ends.keep(tokens).front();
  return kept.is_whole ? std::string(text) : text_of_kept(tokenizer, kept.tokens);
}

std::string InputEncoder::identity() const {
  std::string text =
      fmt::format("{:?} {} {}", default_prompt_, pools_prompt_, chat_ ? chat_->variables->dump() : "");
  for (const NamedPrompt& prompt : prompts_) text += fmt::format(" {:?} {:?}", prompt.name, prompt.text);
  return text;
}

EncodedInput InputEncoder::encode_framed(Texts texts, std::string_view prompt,
                                         const InputOptions& options) const {
  std::vector<std::string_view> prompted(texts.begin(), texts.end());
  std::string first;
  if (!prompt.empty()) prompted[0] = first.append(prompt).append(texts[0]);
  const TextEnds ends = read_ends(
      prompted, [&](std::string_view text) { return encoder_->tokenizer().encode(text, false); }, options);

  const std::vector<Frame::Part>& frame = texts.size() == 1 ? single_ : pair_;
  const std::size_t special =
      options.add_special_tokens ? std::ranges::count(frame, Frame::Part::kToken, &Frame::Part::kind) : 0;
  const std::size_t limit = options.limit.tokens;
  const bool can_cut = truncates(options) && special + texts.size() <= limit;
  if (special + ends.tokens() > limit && !can_cut)
    refuse_input(options, special + ends.tokens(), ends.is_whole());

  const std::vector<TextEnds::Kept> kept = ends.keep(limit - special);
  EncodedInput input;
  for (const Frame::Part& part : frame) {
    if (part.kind != Frame::Part::kToken) {
      const std::span<const Token> tokens = kept[part.kind == Frame::Part::kSecondText ? 1 : 0].tokens;
      input.tokens.insert(input.tokens.end(), tokens.begin(), tokens.end());
    } else if (options.add_special_tokens) {
      input.tokens.push_back(part.token);
    }
    if (gives_types_ && texts.size() == 2) input.token_types.resize(input.tokens.size(), part.type);
  }
  if (!pools_prompt_ && !prompt.empty() && !input.tokens.empty()) {
    // Something must be left to pool.
    input.unpooled_tokens = std::min(count_prompt_tokens(prompt, options.add_special_tokens),
                                     static_cast<int>(input.tokens.size()) - 1);
  }
  return input;
}

// As sentence-transformers counts them: the prompt as an input of its own, less a special token at its end.
int InputEncoder::count_prompt_tokens(std::string_view prompt, bool add_special_tokens) const {
  const std::vector<Token> tokens =
      encode_framed({&prompt, 1}, {}, {.add_special_tokens = add_special_tokens}).tokens;
  const bool ends_in_special = !tokens.empty() && encoder_->tokenizer().is_special(tokens.back());
  return static_cast<int>(tokens.size()) - (ends_in_special ? 1 : 0);
}

MarkedText InputEncoder::render(Texts texts, std::string_view prompt) const {
  const Chat& chat = chat_.value();  // NOLINT(bugprone-unchecked-optional-access): the callers have checked.
  Json messages = Json::array();
  const auto add = [&](const char* role, std::string_view text) {
    require_utf8(text, "the text");
    Json content =
        chat.has_typed_content ? Json::array({Json{{"type", "text"}, {"text", text}}}) : Json(text);
    messages.push_back({{"role", role}, {"content", std::move(content)}});
  };
  if (!prompt.empty()) add("system", prompt);
  add(texts.size() == 1 ? "user" : "query", texts[0]);
  if (texts.size() == 2) add("document", texts[1]);
  const bool opens_reply = chat.variables->value("add_generation_prompt", Json()) == true;
  try {
    return chat.format.render(messages, *chat.variables, {.add_generation_prompt = opens_reply});
  } catch (const std::runtime_error& error) {
    throw ChatRefusal(fmt::format("was refused by the chat template: {:.500}", error.what()));
  }
}

// The texts are cut before they are rendered, so all that the template writes stays.
EncodedInput InputEncoder::encode_in_chat(Texts texts, std::string_view prompt,
                                          const InputOptions& options) const {
  const Tokenizer& tokenizer = encoder_->tokenizer();
  const ControlTokens& control = chat_.value().control;  // NOLINT(bugprone-unchecked-optional-access)
  const auto encode_all = [&](Texts parts) {
    return tokenizer.encode_chat(render(parts, prompt), control, false);
  };
  const auto encode_quoted = [&](std::string_view text) {
    return tokenizer.encode_chat(MarkedText(text, /*quoted=*/true), control, false);
  };
  const std::size_t limit = options.limit.tokens;
  if (prompt.size() > kShortTextBytes) {
    const TextEnds ends = read_ends({&prompt, 1}, encode_quoted, options);
    if (ends.tokens() > limit) refuse_input(options, ends.tokens(), /*is_exact=*/false);
  }
  std::optional<TextEnds> ends;
  if (std::ranges::any_of(texts, [](std::string_view text) { return text.size() > kShortTextBytes; })) {
    ends = read_ends(texts, encode_quoted, options);
    if (!ends->is_whole() && !truncates(options)) refuse_input(options, ends->tokens(), /*is_exact=*/false);
  }

  // A text's ends may merge with what the template writes, so the room for them is found by trying.
  for (std::size_t room = limit;;) {
    std::vector<std::string_view> parts(texts.begin(), texts.end());
    std::array<std::string, 2> shortened;
    if (ends && truncates(options)) {
      const std::vector<TextEnds::Kept> kept = ends->keep(room);
      room = 0;
      for (std::size_t i = 0; i < kept.size(); ++i) {
        room += kept[i].tokens.size();
        if (kept[i].is_whole) continue;
        parts[i] = shortened[i] = text_of_kept(tokenizer, kept[i].tokens);
      }
    }
    std::vector<Token> tokens = encode_all(parts);
    if (tokens.size() <= limit) return {std::move(tokens)};
    if (!truncates(options)) refuse_input(options, tokens.size(), /*is_exact=*/true);
    if (!ends) {
      ends = read_ends(texts, encode_quoted, options);
      continue;
    }
    const std::size_t excess = tokens.size() - limit;
    if (room < excess + texts.size()) refuse_input(options, tokens.size(), /*is_exact=*/false);
    room -= excess;
  }
}

}  // namespace quire
