#include "cli/prompt.h"

#include <algorithm>

#include "api/openai_request.h"
#include "text/utf8.h"

namespace quire::cli {

using api::Json;

Json text_value(const std::string& text) {
  try {
    require_utf8(text, "the text");
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("prompt", error.what());
  }
  return text;
}

Json message(const char* role, const std::string& text) {
  return {{"role", role}, {"content", text_value(text)}};
}

int count_tokens(api::Service& service, const Json& body) {
  return service.post("/tokenize", body)->next({}).at(0).at("count").get<int>();
}

Json body_for_prompt(api::Service& service, const std::string& prompt, const Options& options) {
  Json body;
  if (options.chat) {
    body["messages"].push_back(message("user", prompt));
  } else {
    body["prompt"] = text_value(prompt);
  }
  if (!options.max_tokens) {
    const int room = service.engine().info().max_model_len - count_tokens(service, body);
    body["max_tokens"] = std::clamp(room, 1, kPlainPromptMaxTokens);
  }
  return body;
}

const char* path_for(const Json& body) { return body.contains("messages") ? kChatPath : kCompletionsPath; }

void fill_sampling(Json& body, const Options& options) {
  const auto has = [&](const char* key) { return body.contains(key) && !body[key].is_null(); };
  if (options.max_tokens && !api::limits_length(Field(body, api::refuse_request))) {
    body["max_tokens"] = *options.max_tokens;
  }
  if (options.temperature && !has("temperature")) body["temperature"] = *options.temperature;
  if (options.seed && !has("seed")) body["seed"] = *options.seed;
}

}  // namespace quire::cli
