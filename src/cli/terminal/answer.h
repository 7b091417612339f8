// Asks the model, and prints its answer as it is made.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/terminal/model_client.h"

namespace quire::cli {

// The field "prompt" or "messages" of a request.
Json prompt_input(const std::string& text);
Json chat_input(const std::optional<std::string>& system_prompt, Json messages, const Options& options);
Json chat_message(const char* role, const std::string& text);

// The tokens that the context has left after the input, or nothing if a server does not tell.
std::optional<int> room_after(ModelClient& model, Json input);

struct Answer {
  std::string text;    // Without the reasoning.
  std::string cut_by;  // Such as "the end of the context". Empty if the model ended it.
};

// Prints the reasoning between think tags, the answer and a line break on standard output.
Answer print_answer(ModelClient& model, Json input, std::optional<int> max_tokens, const Options& options);

// For a terminal, which must not obey what a model or a server wrote: control characters become visible.
std::string without_controls(std::string_view text);

// Faint, if the stream is a terminal that may have colours.
std::string faint(std::string_view text, int stream);

}  // namespace quire::cli
