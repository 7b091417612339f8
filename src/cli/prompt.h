// Turns text and the sampling options into requests to the API.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "cli/options.h"

namespace quire::cli {

inline constexpr const char* kCompletionsPath = "/v1/completions";
inline constexpr const char* kChatPath = "/v1/chat/completions";
inline constexpr const char* kResponsesPath = "/v1/responses";

// These throw InvalidRequest unless the text is UTF-8.
api::Json text_value(const std::string& text);
api::Json message(const char* role, const std::string& text);

// The tokens of a body's prompt or messages.
int count_tokens(api::Service& service, const api::Json& body);

// The body that asks for an answer to a plain prompt. The default max_tokens shrinks to fit the context.
api::Json body_for_prompt(api::Service& service, const std::string& prompt, const Options& options);

// The endpoint that a body is meant for.
const char* path_for(const api::Json& body);

// Adds max_tokens, temperature and seed from the options, where the body has none of its own.
void fill_sampling(api::Json& body, const Options& options);

}  // namespace quire::cli
