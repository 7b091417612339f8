// Harmony, of gpt-oss. An output is messages, and the prompt has begun the first:
//   <|channel|>analysis<|message|>REASONING<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>ARGUMENTS<|call|>
//   <|start|>assistant<|channel|>final<|message|>TEXT<|return|>
// The recipient may also come before the channel. Commentary without one is text for the user.
#include <algorithm>
#include <array>
#include <sstream>

#include "chat/formats/formats.h"
#include "chat/formats/grammar_parts.h"
#include "chat/parsers/call_reader.h"

namespace quire::chat {
namespace harmony {
namespace {

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kConstrain = "<|constrain|>";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kEnd = "<|end|>";
constexpr std::string_view kCall = "<|call|>";
constexpr std::string_view kReturn = "<|return|>";
constexpr std::array kEndsOfText = {kEnd, kCall, kReturn, kStart, kChannel};
constexpr std::string_view kNextMessage = "<|end|><|start|>assistant";

// A header is far shorter, even with the longest name of a tool. What goes on for longer is text.
constexpr std::size_t kLongestHeader = 1024;

struct Header {
  explicit Header(const std::string& text) {
    constexpr std::array<std::string_view, 6> kWords = {"assistant", "analysis", "commentary",
                                                        "final",     "json",     "to="};
    std::istringstream words(text);
    for (std::string word; words >> word;) {
      is_analysis |= word == "analysis";
      if (word.starts_with("to=")) recipient = word.substr(3);
      is_plausible &= word.starts_with("to=") || std::ranges::any_of(kWords, [&](std::string_view known) {
                        return known.starts_with(word);
                      });
    }
  }

  bool is_analysis = false;
  bool is_plausible = true;  // It has only a header's words, or their starts.
  std::string recipient;
};

class Reader final : public CallReader {
 public:
  Reader(const OutputSyntax& syntax, Transcript& out)
      : CallReader(syntax, out), state_(syntax.continues ? State::kText : State::kHeader) {}

  void finish() override {
    if (state_ == State::kHeader && (!is_marked_ || !Header(header_).is_plausible)) give_up_header();
    CallReader::finish();
  }

  bool is_unbreakable() const override {
    return out_.in_arguments() || state_ == State::kBeforeArguments ||
           (state_ == State::kHeader && is_marked_);
  }

 private:
  enum class State { kHeader, kBeforeArguments, kText, kAfterCall };

  bool take_syntax(Piece piece) override {
    if (state_ == State::kHeader) {
      take_in_header(piece);
    } else if (std::ranges::count(kEndsOfText, piece.text) > 0) {
      end_message(piece);
    } else if (state_ != State::kBeforeArguments) {
      say(piece);
    } else if (piece == "{") {
      state_ = State::kAfterCall;
      return expect_arguments(std::make_unique<JsonArguments>()) && take(piece);
    } else if (!piece.is_blank()) {
      start_text();
      say(piece);
    }
    return true;
  }

  bool take_after_broken_arguments(Piece piece) override { return take_syntax(piece); }

  void take_in_header(Piece piece) {
    if (piece == kMessage) return start_body();
    if (piece == kEnd || piece == kCall || piece == kReturn) {
      if (!Header(header_).is_plausible) give_up_header();
      return end_message(piece);
    }
    is_marked_ |= piece.is_marker();
    header_ += piece.is_marker() ? " " : piece.text;
    const bool is_too_long = header_.size() > kLongestHeader;
    if (is_too_long || (!is_marked_ && !piece.is_blank() && !Header(header_).is_plausible)) give_up_header();
  }

  void give_up_header() {
    const std::string text = std::exchange(header_, {});
    start_text();
    for (const char& byte : text) say({{&byte, 1}});
  }

  void start_body() {
    constexpr std::string_view kNamespace = "functions.";
    name_ = Header(header_).recipient;
    if (name_.starts_with(kNamespace)) name_.erase(0, kNamespace.size());
    if (!names_tool()) return start_text();
    state_ = State::kBeforeArguments;
  }

  // A message to anyone else keeps its recipient, so that nothing is lost.
  void start_text() {
    const Header header(header_);
    state_ = State::kText;
    out_.set_reasoning(header.is_analysis && syntax_.reasoning != Reasoning::kNone);
    lead_ = has_said_[out_.in_reasoning()] ? "\n" : "";
    if (!header.recipient.empty()) lead_ += fmt::format("to={} ", header.recipient);
  }

  void say(Piece piece) {
    if (piece.is_hidden) return;
    out_.say_bytes(std::exchange(lead_, {}));
    out_.say(piece);
    has_said_[out_.in_reasoning()] |= state_ == State::kText;
  }

  // The grammar has no call without its arguments, so this is not one of a strict tool.
  void end_message(Piece piece) {
    if (state_ == State::kBeforeArguments) {
      out_.begin_call(name_);
      out_.add_arguments("{}");
      out_.end_call();
    }
    if (piece == kCall && (state_ == State::kBeforeArguments || state_ == State::kAfterCall))
      out_.end_output();
    out_.flush_blanks();
    out_.drop_blanks();
    out_.set_reasoning(false);
    state_ = State::kHeader;
    header_.clear();
    lead_.clear();
    is_marked_ = piece == kStart || piece == kChannel;
  }

  State state_;
  std::string header_;                 // With a space for each marker.
  bool is_marked_ = false;             // It has had one.
  std::string lead_;                   // Before the message's text, if it has any.
  std::array<bool, 2> has_said_ = {};  // Any text, and any reasoning.
};

class Format final : public CallFormat {
 public:
  Format()
      : CallFormat({.name = ToolCallFormat::kHarmony,
                    .sign = "to=functions.probe",
                    .start = Start::kChannel,
                    .other_markers = {kStart, kChannel, kConstrain, kMessage, kEnd, kCall, kReturn}}) {}

  std::string write(std::span<const ToolCall> calls) const override {
    return write_calls(calls, "",
                       {.head = "<|channel|>commentary to=functions.",
                        .middle = " json<|message|>",
                        .tail = kCall,
                        .separator = "<|start|>assistant"},
                       nullptr);
  }

  // The model knows three efforts, and always reasons. The template takes a call's reasoning or its text, but
  // not both, and writes either as analysis.
  void adapt(Json& messages, Json& variables) const override {
    const Json effort = variables.value("reasoning_effort", Json());
    const bool is_off = effort.is_null() && variables.value("enable_thinking", Json()) == false;
    if (is_off || effort == "none" || effort == "minimal") variables["reasoning_effort"] = "low";
    if (effort == "xhigh" || effort == "max") variables["reasoning_effort"] = "high";
    for (Json& message : messages) move_text_into_reasoning(message);
  }

  std::unique_ptr<CallReader> reader(std::string_view /*opener*/, const OutputSyntax& syntax,
                                     Transcript& out) const override {
    return std::make_unique<Reader>(syntax, out);
  }

  // Always one. Like <|return|>, its <|call|> is an EOS, which the engine allows where a grammar is complete.
  Expression calls(GrammarParts& parts) const override {
    const Expression body = Sequence{{maybe(json_type(parts)), parts.spelled(kMessage)}};
    Choice after_channel;
    Choice before_channel;
    for (const Tool* tool : parts.tools()) {
      const Expression name = literal(tool->name);
      const Expression arguments = parts.arguments(*tool, nullptr);
      after_channel.options.emplace_back(Sequence{{name, body, arguments}});
      before_channel.options.emplace_back(
          Sequence{{name, parts.spelled("<|channel|>commentary"), body, arguments}});
    }
    return Choice{{Sequence{{parts.spelled("<|channel|>commentary to=functions."), std::move(after_channel)}},
                   Sequence{{literal(" to=functions."), std::move(before_channel)}}}};
  }

  // The text of the last message.
  FreeText watched_text(GrammarParts& parts) const override {
    FreeText text{.loops = true};
    for (const std::string_view marker : kEndsOfText) {
      text.triggers.push_back(parts.trigger(marker));
      text.after.push_back(nothing());
    }
    return text;
  }

  Expression answer(GrammarParts& parts) const override {
    const Conversation& conversation = parts.conversation();
    const Expression text = parts.is_text_free() ? watched_text(parts) : parts.constrained_text();
    if (conversation.options.continue_final_message)
      return parts.is_call_forced() ? Sequence{{parts.spelled(kNextMessage), calls(parts)}} : text;

    Choice last;
    if (conversation.may_call()) last.options.push_back(calls(parts));
    if (!parts.is_call_forced()) {
      last.options.emplace_back(Sequence{
          {parts.spelled("<|channel|>final"), maybe(json_type(parts)), parts.spelled(kMessage), text}});
    }
    Sequence messages;
    if (parts.reasoning() != Reasoning::kNone || parts.is_text_free())
      messages.parts.push_back(maybe(earlier_message("analysis", parts)));
    if (parts.is_text_free()) messages.parts.push_back(maybe(earlier_message("commentary", parts)));
    messages.parts.emplace_back(std::move(last));
    return messages;
  }

 private:
  static Expression json_type(const GrammarParts& parts) {
    return Choice{{literal(" json"), Sequence{{maybe(literal(" ")), parts.spelled("<|constrain|>json")}}}};
  }

  // Up to the start of the next one's header.
  Expression earlier_message(std::string_view channel, GrammarParts& parts) const {
    FreeText text = watched_text(parts);
    text.loops = false;
    text.after.front() = parts.spelled(kNextMessage.substr(kEnd.size()));
    return Sequence{{parts.spelled(fmt::format("{}{}{}", kChannel, channel, kMessage)), std::move(text)}};
  }
};

}  // namespace
}  // namespace harmony

const CallFormat& harmony_calls() {
  static const harmony::Format format;
  return format;
}

}  // namespace quire::chat
