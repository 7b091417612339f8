// Qwen3.5 and later, Qwen3-Coder and Nemotron 3, with each tag on a line of its own:
//   <tool_call> <function=f> <parameter=k> v </parameter> </function> </tool_call>
#include "chat/formats/formats.h"
#include "chat/formats/grammar_parts.h"
#include "chat/parsers/tagged_arguments.h"

namespace quire::chat {
namespace qwen_xml {
namespace {

// Qwen3-Coder often leaves out the tag before it, so it opens a call too.
constexpr std::string_view kFunction = "<function=";

constexpr ArgumentTags kTags{.name_opener = "<parameter=",
                             .name_closer = ">",
                             .value_closer = "</parameter>",
                             .end = "</function>",
                             .call_closer = "</tool_call>",
                             .pads_values = true};

// Qwen3.5's template writes True, and Qwen3.6's true.
constexpr grammar::ObjectSyntax kArguments{.before_name = kTags.name_opener,
                                           .after_name = ">\n",
                                           .after_value = "\n</parameter>\n",
                                           .close = kTags.end,
                                           .strings = grammar::ObjectSyntax::Strings::kBare,
                                           .delimiter = kTags.value_closer,
                                           .not_in_names = "<>",
                                           .words = grammar::ObjectSyntax::Words::kEither};

constexpr CallLayout kLayout{
    .head = "\n<function=", .middle = ">\n", .tail = "\n</tool_call>", .separator = "\n<tool_call>"};

class Reader final : public CallReader {
 public:
  Reader(std::string_view opener, const OutputSyntax& syntax, Transcript& out)
      : CallReader(syntax, out), state_(opener == kFunction ? State::kName : State::kBeforeName) {}

 private:
  enum class State { kBeforeName, kName, kAfterArguments, kEnded };

  bool take_syntax(Piece piece) override {
    using enum State;
    if (state_ == kName) {
      if (piece != ">") return take_name(piece);
      state_ = kAfterArguments;
      return expect_arguments(
                 std::make_unique<TaggedArguments>(kTags, kArguments, argument_kinds(syntax_, name_))) &&
             hold(piece);
    }
    if (state_ == kEnded) return false;
    if (piece.is_blank()) return hold(piece);
    if (state_ == kBeforeName) {
      state_ = kName;
      return piece == kFunction && hold(piece);
    }
    state_ = kEnded;
    return piece == kTags.call_closer && take_closer();
  }

  State state_;
};

class Format final : public CallFormat {
 public:
  Format()
      : CallFormat({.name = ToolCallFormat::kQwenXml,
                    .sign = "<tool_call><function=probe><parameter=key>",
                    .openers = {"<tool_call>", kFunction},
                    .other_markers = {kTags.name_opener, kTags.value_closer, kTags.end, kTags.call_closer},
                    .arguments = &kArguments}) {}

  std::string write(std::span<const ToolCall> calls) const override {
    return write_calls(calls, outline().openers.front(), kLayout, &kArguments);
  }

  std::unique_ptr<CallReader> reader(std::string_view opener, const OutputSyntax& syntax,
                                     Transcript& out) const override {
    return std::make_unique<Reader>(opener, syntax, out);
  }

  FreeText watched_text(GrammarParts& parts) const override {
    FreeText text = parts.watching(outline().openers.front(), kLayout, &kArguments);
    // Nemotron ends each call with a line break, which must not commit it to another.
    text.after.front() = Sequence{{text.after.front(), maybe(literal("\n"))}};
    text.triggers.push_back(parts.trigger(kFunction));
    text.after.push_back(parts.call({.middle = kLayout.middle}, &kArguments));
    return text;
  }
};

}  // namespace
}  // namespace qwen_xml

const CallFormat& qwen_xml_calls() {
  static const qwen_xml::Format format;
  return format;
}

}  // namespace quire::chat
