// Lets the Python tests call src/text. Reads one JSON request a line, and answers each with one line.

#include <iostream>
#include <nlohmann/json.hpp>

#include "text/input_encoder.h"

namespace {

using Json = nlohmann::ordered_json;

Json tokenize(const Json& request) {
  const auto tokenizer = quire::load_tokenizer(request["folder"].get<std::string>());
  Json results = Json::array();
  for (const Json& text : request["texts"]) {
    const std::vector<quire::Token> ids = tokenizer->encode(text.get<std::string>(), false);
    results.push_back({{"ids", ids},
                       {"framed", tokenizer->encode(text.get<std::string>(), true)},
                       {"text", tokenizer->decode(ids, false)},
                       {"plain_text", tokenizer->decode(ids, true)}});
  }
  if (!request.value("names", true)) return {{"results", results}};
  Json names = Json::array();
  for (quire::Token id = 0; id < tokenizer->vocab_size(); ++id) names.push_back(tokenizer->name_of(id));
  return {{"results", results}, {"names", names}, {"end_token", tokenizer->end_token().value_or(-1)}};
}

Json render(const Json& request) {
  std::optional<std::filesystem::path> file;
  if (request.contains("file")) file = request["file"].get<std::string>();
  const quire::ChatOptions options{request.value("add_generation_prompt", false),
                                   request.value("continue_final_message", false)};
  const auto chat_template = quire::ChatTemplate::load(request["folder"].get<std::string>(), file);
  const quire::MarkedText text =
      chat_template.value().render(request["messages"], request["variables"], options);
  Json answer = {{"text", text.str()}};
  if (!request.value("encode", false)) return answer;
  const auto tokenizer = quire::load_tokenizer(request["folder"].get<std::string>());
  answer["ids"] = tokenizer->encode_chat(text, chat_template->control_tokens(*tokenizer), false);
  return answer;
}

// Each input has "texts", one or two, and its options.
Json encode_inputs(const Json& request) {
  quire::PromptEncoder::Source source{.model_folder = request["folder"].get<std::string>()};
  if (request.contains("file")) source.chat_template = request["file"].get<std::string>();
  const quire::PromptEncoder prompt_encoder(source);
  const quire::InputEncoder encoder(prompt_encoder, request.value("ranks_in_chat", false));
  Json results = Json::array();
  for (const Json& input : request["inputs"]) {
    using Truncation = quire::InputOptions::Truncation;
    quire::InputOptions options{.add_special_tokens = input.value("add_special_tokens", true)};
    if (input.contains("prompt")) options.prompt = input["prompt"];
    if (input.contains("side"))
      options.truncation = input["side"] == "left" ? Truncation::kLeft : Truncation::kRight;
    options.limit = {input.value("limit", options.limit.tokens),
                     [](const std::string& count) { throw std::length_error(count); }};
    const std::vector<std::string> texts = input["texts"];
    try {
      const quire::EncodedInput encoded = texts.size() == 1
                                              ? encoder.encode(texts[0], options)
                                              : encoder.encode_pair(texts[0], texts[1], options);
      results.push_back(
          {{"ids", encoded.tokens}, {"types", encoded.token_types}, {"unpooled", encoded.unpooled_tokens}});
    } catch (const std::length_error& error) {
      results.push_back({{"too_long", error.what()}});
    }
  }
  return {{"results", results}};
}

Json answer_to(const Json& request) {
  if (request.contains("inputs")) return encode_inputs(request);
  return request.contains("texts") ? tokenize(request) : render(request);
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): a crash fails the test, as it should.
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    try {
      std::cout << answer_to(request);
    } catch (const std::runtime_error& error) {
      std::cout << Json{{"error", error.what()}};
    }
    std::cout << '\n' << std::flush;
  }
}
