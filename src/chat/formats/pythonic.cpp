// A Python list of calls, [f(k="v", n=1), g()]: at the start of the answer, or between Llama 4's or LFM2's
// tags.
#include "chat/formats/formats.h"
#include "chat/formats/grammar_parts.h"
#include "chat/parsers/literal_arguments.h"

namespace quire::chat {
namespace pythonic {
namespace {

constexpr CallLayout kLayout{.first = "[", .middle = "(", .separator = ", ", .last = "]"};
constexpr grammar::ObjectSyntax kArguments{.after_name = "=",
                                           .between = ", ",
                                           .close = ")",
                                           .not_in_names = R"(<:=,(){}[]"')",
                                           .words = grammar::ObjectSyntax::Words::kPython};

struct Tags {
  std::string_view opener, closer;
  bool are_usual = false;  // Otherwise the model mostly leaves them out.
};

class Reader final : public CallReader {
 public:
  Reader(std::string_view closer, const OutputSyntax& syntax, Transcript& out)
      : CallReader(syntax, out), closer_(closer) {}

 private:
  enum class State { kBeforeList, kName, kAfterCall, kAfterList };

  bool take_syntax(Piece piece) override {
    using enum State;
    if (state_ == kName && !name_.empty()) return take_in_name(piece);
    // The grammar watches only for a name right after the bracket.
    if (piece.is_blank())
      return (state_ != kName || has_called_ || syntax_.strict_tools.empty()) && hold(piece);
    if (has_called_ && (piece == closer_ || (piece == "]" && state_ != kAfterList))) {
      state_ = kAfterList;
      out_.drop_held();
      return true;
    }
    if (state_ == kName) return take_name(piece);
    if (state_ == kAfterList || piece != (state_ == kBeforeList ? "[" : ",")) return false;
    state_ = kName;
    return hold(piece);
  }

  bool take_in_name(Piece piece) {
    if (piece != "(") return take_name(piece);
    state_ = State::kAfterCall;
    has_called_ = true;
    return expect_arguments(std::make_unique<LiteralArguments>(kArguments)) && hold(piece);
  }

  std::string_view closer_;
  State state_ = State::kBeforeList;
  bool has_called_ = false;
};

class Format final : public CallFormat {
 public:
  Format(std::string_view sign, Tags tags)
      : CallFormat({.name = ToolCallFormat::kPythonic,
                    .sign = sign,
                    .start = Start::kOpenerOrAnswer,
                    .openers = {tags.opener},
                    .other_markers = {tags.closer},
                    .arguments = &kArguments}),
        tags_(tags) {}

  std::string write(std::span<const ToolCall> calls) const override {
    const Tags tags = tags_.are_usual ? tags_ : Tags();
    return write_calls(calls, tags.opener, kLayout, &kArguments) + unquoted_text(tags.closer);
  }

  std::unique_ptr<CallReader> reader(std::string_view /*opener*/, const OutputSyntax& syntax,
                                     Transcript& out) const override {
    return std::make_unique<Reader>(tags_.closer, syntax, out);
  }

  Expression calls(GrammarParts& parts) const override {
    Expression list = parts.watching(tags_.opener, kLayout, &kArguments).after.front();
    if (!tags_.are_usual) return list;
    return Sequence{{parts.spelled(tags_.opener), std::move(list), parts.spelled(tags_.closer)}};
  }

  // What follows the first call is one rule, or the grammar would grow with the square of the tools.
  FreeText watched_text(GrammarParts& parts) const override {
    const Expression rest = parts.rule(parts.further_calls(kLayout, &kArguments));
    FreeText text{.loops = true};
    for (const Tool* tool : parts.tools()) {
      text.triggers.emplace_back(fmt::format("{}{}{}", kLayout.first, tool->name, kLayout.middle));
      text.after.emplace_back(Sequence{{parts.arguments(*tool, &kArguments), rest}});
    }
    return text;
  }

 private:
  Tags tags_;
};

}  // namespace
}  // namespace pythonic

const CallFormat& lfm2_calls() {
  static const pythonic::Format format("<|tool_call_start|>[probe(key=",
                                       {"<|tool_call_start|>", "<|tool_call_end|>", true});
  return format;
}

const CallFormat& pythonic_calls() {
  static const pythonic::Format format("[probe(key=", {"<|python_start|>", "<|python_end|>"});
  return format;
}

}  // namespace quire::chat
