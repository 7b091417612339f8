// How one family of models writes its tool calls. Detection, the prompt, the parser and the grammar all go by
// this, and each format has a file of its own.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

namespace quire::chat {

class CallReader;
class GrammarParts;
class Transcript;
struct OutputSyntax;

// As --tool-call-parser names them. kAuto asks the chat template. A batch job's output records the numbers.
enum class ToolCallFormat {
  kAuto,
  kHermes,
  kLlama3,
  kMistral,
  kPhi4,
  kQwenXml,
  kGlm,
  kGemma4,
  kHarmony,
  kPythonic
};

class CallFormat {
 public:
  // Where calls begin.
  enum class Start {
    kOpener,
    kOpenerOrAnswer,  // Also at the start of the answer, without any marker.
    kChannel,         // The whole output is messages, even without tools, and the reader tells what each is.
  };

  struct Outline {
    ToolCallFormat name;
    // What a template of this format writes when it has the tool `probe`, and a call of it with the argument
    // `key`. Spaces and line breaks count only if it has a line break.
    std::string_view sign;
    Start start = Start::kOpener;
    std::vector<std::string_view> openers;  // The usual one first.
    std::vector<std::string_view> other_markers;
    const grammar::ObjectSyntax* arguments = nullptr;  // Null for JSON.
  };

  explicit CallFormat(Outline outline) : outline_(std::move(outline)) {}
  virtual ~CallFormat() = default;

  const Outline& outline() const { return outline_; }
  std::vector<std::string_view> markers() const;
  bool has_channels() const { return outline_.start == Start::kChannel; }

  // With the usual opener.
  bool may_start_in_reasoning() const { return outline_.start == Start::kOpener; }
  bool is_opener(std::string_view text, bool in_reasoning) const;

  // The prompt. For a template that cannot write calls: their text, with the syntax as unquoted_text().
  virtual std::string write(std::span<const ToolCall> calls) const = 0;

  // Changes a template's input to what the family's templates demand.
  virtual void adapt(Json& /*messages*/, Json& /*variables*/) const {}

  // The parser, for what follows `opener`. That is empty at the start of the answer.
  virtual std::unique_ptr<CallReader> reader(std::string_view opener, const OutputSyntax& syntax,
                                             Transcript& out) const = 0;

  // The grammar: one or more calls, and nothing else.
  virtual grammar::Expression calls(GrammarParts& parts) const;

  // Any text, in which whatever the reader takes for a call of a strict tool follows its schema. If calls
  // need an opener, the first trigger is the usual one.
  virtual grammar::expr::FreeText watched_text(GrammarParts& parts) const = 0;

  // All that the conversation allows after the think tags.
  virtual grammar::Expression answer(GrammarParts& parts) const;

 private:
  Outline outline_;
};

inline bool has_bare_values(const grammar::ObjectSyntax* arguments) {
  return arguments && arguments->strings == grammar::ObjectSyntax::Strings::kBare;
}

}  // namespace quire::chat
