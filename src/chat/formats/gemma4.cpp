// Gemma 4: <|tool_call>call:f{k:<|"|>v<|"|>,n:1}<tool_call|>. After the last call it writes <|tool_response>.
#include "chat/formats/formats.h"
#include "chat/formats/grammar_parts.h"
#include "chat/parsers/literal_arguments.h"

namespace quire::chat {
namespace gemma4 {
namespace {

constexpr std::string_view kOpener = "<|tool_call>";
constexpr std::string_view kAwaitsResults = "<|tool_response>";
constexpr CallLayout kLayout{.head = "call:", .tail = "<tool_call|>", .separator = kOpener};
constexpr grammar::ObjectSyntax kArguments{.open = "{",
                                           .after_name = ":",
                                           .between = ",",
                                           .close = "}",
                                           .strings = grammar::ObjectSyntax::Strings::kDelimited,
                                           .delimiter = R"(<|"|>)",
                                           .not_in_names = R"(<:,{}"')",
                                           .nests = true,
                                           .sorts_names = true};

class Reader final : public CallReader {
 public:
  using CallReader::CallReader;

 private:
  bool take_syntax(Piece piece) override {
    if (!is_named_) return take_head(piece);
    if (piece == kAwaitsResults) out_.end_output();
    return piece.is_blank() ? hold(piece)
                            : (piece == kLayout.tail || piece == kAwaitsResults) && take_closer();
  }

  bool take_after_broken_arguments(Piece piece) override { return piece.is_marker() && take_syntax(piece); }

  bool take_head(Piece piece) {
    if (name_.empty() && piece.is_blank()) return hold(piece);
    if (piece != "{") return take_name(piece);
    if (name_.starts_with(kLayout.head)) name_.erase(0, kLayout.head.size());
    is_named_ = true;
    return expect_arguments(std::make_unique<LiteralArguments>(kArguments)) && hold(piece);
  }

  bool is_named_ = false;
};

class Format final : public CallFormat {
 public:
  Format()
      : CallFormat({.name = ToolCallFormat::kGemma4,
                    .sign = "<|tool_call>call:probe{key:",
                    .openers = {kOpener},
                    .other_markers = {kLayout.tail, kArguments.delimiter, kAwaitsResults},
                    .arguments = &kArguments}) {}

  std::string write(std::span<const ToolCall> calls) const override {
    return write_calls(calls, kOpener, kLayout, &kArguments);
  }

  // The templates write a message's text after its calls' results, and close the turn that the model is to go
  // on with.
  void adapt(Json& messages, Json& /*variables*/) const override {
    for (auto message = messages.rbegin(); message != messages.rend() && (*message)["role"] != "user";
         ++message)
      move_text_into_reasoning(*message);
  }

  std::unique_ptr<CallReader> reader(std::string_view /*opener*/, const OutputSyntax& syntax,
                                     Transcript& out) const override {
    return std::make_unique<Reader>(syntax, out);
  }

  FreeText watched_text(GrammarParts& parts) const override {
    return parts.watching(kOpener, kLayout, &kArguments);
  }
};

}  // namespace
}  // namespace gemma4

const CallFormat& gemma4_calls() {
  static const gemma4::Format format;
  return format;
}

}  // namespace quire::chat
