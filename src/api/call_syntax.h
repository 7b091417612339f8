// How each family of models spells its tool calls. The parser, the grammar and the prompt all go by this.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "api/service.h"

namespace quire::api {

// An answer's calls are `opener`, `first`, the calls with `separator` between them, and `last`.
// One call is `head`, the tool's name, `middle`, the arguments and `tail`.
struct CallSyntax {
  CallFormat format;
  std::string_view opener, first, head, middle, tail, separator, last;
  std::string_view closer;  // What may follow a call's JSON object.

  // Llama 3 mostly starts its answer with the call's JSON.
  bool needs_opener() const { return format != CallFormat::kLlama3; }
};

inline constexpr std::string_view kThinkOpener = "<think>";
inline constexpr std::string_view kThinkCloser = "</think>";
inline constexpr std::string_view kMistralArguments = "[ARGS]";
inline constexpr std::string_view kMistralCallId = "[CALL_ID]";

inline constexpr CallSyntax kHermesCalls{.format = CallFormat::kHermes,
                                         .opener = "<tool_call>",
                                         .head = "\n{\"name\": \"",
                                         .middle = R"(", "arguments": )",
                                         .tail = "}\n</tool_call>",
                                         .separator = "\n<tool_call>",
                                         .closer = "</tool_call>"};

inline constexpr CallSyntax kLlama3Calls{.format = CallFormat::kLlama3,
                                         .opener = "<|python_tag|>",
                                         .head = R"({"name": ")",
                                         .middle = R"(", "parameters": )",
                                         .tail = "}",
                                         .separator = "; "};

inline constexpr CallSyntax kMistralArrayCalls{.format = CallFormat::kMistral,
                                               .opener = "[TOOL_CALLS]",
                                               .first = "[",
                                               .head = R"({"name": ")",
                                               .middle = R"(", "arguments": )",
                                               .tail = "}",
                                               .separator = ", ",
                                               .last = "]",
                                               .closer = "]"};

// Without an opener, only these tell a call of the tool from an answer in JSON. A strict tool's schema is
// enforced after each, and it is called in no other way.
inline std::array<std::string, 3> unmarked_call_leads(const std::string& tool) {
  const std::string name = '"' + tool + '"';
  return {name + R"(, "parameters": )", name + R"(, "arguments": )", name + R"(,"parameters":)"};
}

// Since Mistral Small 3.2. The parser reads both of Mistral's forms, whichever of them it is given.
inline constexpr CallSyntax kMistralNamedCalls{.format = CallFormat::kMistral,
                                               .opener = "[TOOL_CALLS]",
                                               .middle = kMistralArguments,
                                               .separator = "[TOOL_CALLS]",
                                               .closer = "]"};

}  // namespace quire::api
