// The structure of an assistant's output: its reasoning, its text and its tool calls.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"
#include "chat/parsers/tool_call_syntax.h"

namespace quire::chat {

inline constexpr std::string_view kThinkOpener = "<think>";
inline constexpr std::string_view kThinkCloser = "</think>";

// Whether the output may start with <think>, or the prompt has done that.
enum class Reasoning { kNone, kPossible, kOpened };

// How one request's output falls into Parts.
struct OutputSyntax {
  Reasoning reasoning = Reasoning::kNone;
  const ToolCallSyntax* calls = nullptr;  // Null if nothing is a tool call.
  std::set<std::string, std::less<>> tools;
  bool single_call = false;            // The first call ends the output.
  bool forced_call = false;            // No stop string does.
  std::vector<Token> special_markers;  // Special tokens that are not to be skipped.
  std::set<std::string, std::less<>> strict_tools;
};

// A stretch of the output.
struct Part {
  enum class Kind { kText, kReasoning, kToolCall };

  bool continues(const Part& before) const { return kind == before.kind && name.empty(); }

  Kind kind = Kind::kText;
  std::string text;  // Of a tool call: its arguments, as JSON. Empty only in a Part with a name.
  std::string name;  // The tool's, in a call's first Part.
};

// Joins `part` to the last of `parts` if it goes on from that, so that each is a whole call or run of text.
inline void append(std::vector<Part>& parts, Part part) {
  if (part.text.empty() && part.name.empty()) return;
  if (parts.empty() || !part.continues(parts.back())) {
    parts.push_back(std::move(part));
  } else {
    parts.back().text += part.text;
  }
}

}  // namespace quire::chat
