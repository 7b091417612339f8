// Calls whose arguments are JSON: {"name": NAME, "arguments": {...}}, or Mistral's
// NAME[CALL_ID]ID[ARGS]{...}.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "chat/parsers/call_reader.h"

namespace quire::chat {

inline constexpr std::string_view kMistralArguments = "[ARGS]";
inline constexpr std::string_view kMistralCallId = "[CALL_ID]";

// What may be around the calls.
struct JsonCallWrapping {
  std::string_view closer;      // After the last call, if there is anything.
  bool is_list = false;         // They may be between square brackets.
  bool has_bare_names = false;  // Mistral's form is read too.
  bool is_unmarked = false;     // They need no opener.
};

// Without an opener, only these tell a call of the tool from an output in JSON. A strict tool's schema is
// enforced after each, and it is called in no other way.
inline std::array<std::string, 3> unmarked_call_leads(const std::string& tool) {
  const std::string name = '"' + tool + '"';
  return {name + R"(, "parameters": )", name + R"(, "arguments": )", name + R"(,"parameters":)"};
}

std::unique_ptr<CallReader> json_call_reader(const JsonCallWrapping& wrapping, const OutputSyntax& syntax,
                                             Transcript& out);

}  // namespace quire::chat
