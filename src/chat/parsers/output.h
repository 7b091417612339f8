// The structure of an assistant's output: its reasoning, its text and its tool calls.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/think_tags.h"
#include "grammar/json/object_syntax.h"

namespace quire::chat {

class CallFormat;

// Whether the output may start with reasoning, or the prompt has opened that.
enum class Reasoning { kNone, kPossible, kOpened };

// How one request's output falls into Parts.
struct OutputSyntax {
  Reasoning reasoning = Reasoning::kNone;
  const ThinkTags* tags = &kThinkTags;
  const CallFormat* calls = nullptr;         // Null if it plays no part in this output.
  std::set<std::string, std::less<>> tools;  // That may be called.
  std::set<std::string, std::less<>> strict_tools;
  std::map<std::string, grammar::MemberKinds, std::less<>> argument_kinds;  // By tool, if values are bare.
  bool single_call = false;                                                 // The first call ends the output.
  bool forced_call = false;                                                 // No stop string does.
  bool continues = false;         // The prompt ends inside the assistant's text.
  grammar::SpecialTexts special;  // The markers that are special tokens, and so are not to be skipped.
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
