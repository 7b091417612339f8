// How each family of models spells its tool calls. The parser, the grammar and the prompt all go by this.
#pragma once

#include <array>
#include <cctype>
#include <string>
#include <string_view>

namespace quire::chat {

// kAuto asks the chat template.
enum class ToolCallFormat { kAuto, kHermes, kLlama3, kMistral };

// An output's calls are `opener`, `first`, the calls with `separator` between them, and `last`.
// One call is `head`, the tool's name, `middle`, the arguments and `tail`.
struct ToolCallSyntax {
  ToolCallFormat format;
  std::string_view opener, first, head, middle, tail, separator, last;
  std::string_view closer;  // What may follow a call's JSON object.

  // Llama 3 mostly starts its output with the call's JSON.
  bool needs_opener() const { return format != ToolCallFormat::kLlama3; }
};

// Such a name needs no escapes in JSON, and has no end in any tool-call format.
inline bool may_be_in_tool_name(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return code >= 0x80 || std::isalnum(code) != 0 ||
         std::string_view("_-.:/").find(byte) != std::string_view::npos;
}

inline constexpr std::string_view kMistralArguments = "[ARGS]";
inline constexpr std::string_view kMistralCallId = "[CALL_ID]";

inline constexpr ToolCallSyntax kHermesCalls{.format = ToolCallFormat::kHermes,
                                             .opener = "<tool_call>",
                                             .head = "\n{\"name\": \"",
                                             .middle = R"(", "arguments": )",
                                             .tail = "}\n</tool_call>",
                                             .separator = "\n<tool_call>",
                                             .closer = "</tool_call>"};

inline constexpr ToolCallSyntax kLlama3Calls{.format = ToolCallFormat::kLlama3,
                                             .opener = "<|python_tag|>",
                                             .head = R"({"name": ")",
                                             .middle = R"(", "parameters": )",
                                             .tail = "}",
                                             .separator = "; "};

inline constexpr ToolCallSyntax kMistralArrayCalls{.format = ToolCallFormat::kMistral,
                                                   .opener = "[TOOL_CALLS]",
                                                   .first = "[",
                                                   .head = R"({"name": ")",
                                                   .middle = R"(", "arguments": )",
                                                   .tail = "}",
                                                   .separator = ", ",
                                                   .last = "]",
                                                   .closer = "]"};

// Without an opener, only these tell a call of the tool from an output in JSON. A strict tool's schema is
// enforced after each, and it is called in no other way.
inline std::array<std::string, 3> unmarked_call_leads(const std::string& tool) {
  const std::string name = '"' + tool + '"';
  return {name + R"(, "parameters": )", name + R"(, "arguments": )", name + R"(,"parameters":)"};
}

// Since Mistral Small 3.2. The parser reads both of Mistral's forms, whichever of them it is given.
inline constexpr ToolCallSyntax kMistralNamedCalls{.format = ToolCallFormat::kMistral,
                                                   .opener = "[TOOL_CALLS]",
                                                   .middle = kMistralArguments,
                                                   .separator = "[TOOL_CALLS]",
                                                   .closer = "]"};

}  // namespace quire::chat
