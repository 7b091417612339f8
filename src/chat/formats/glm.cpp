// GLM: <tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>. Up to GLM-4.6, each key and
// value has a line of its own.
#include "chat/formats/formats.h"
#include "chat/formats/grammar_parts.h"
#include "chat/parsers/tagged_arguments.h"

namespace quire::chat {
namespace glm {
namespace {

constexpr std::string_view kOpener = "<tool_call>";
constexpr ArgumentTags kTags{.name_opener = "<arg_key>",
                             .name_closer = "</arg_key>",
                             .value_opener = "<arg_value>",
                             .value_closer = "</arg_value>",
                             .end = "</tool_call>"};

constexpr grammar::ObjectSyntax arguments_with(std::string_view after_name, std::string_view after_value) {
  return {.before_name = kTags.name_opener,
          .after_name = after_name,
          .after_value = after_value,
          .close = kTags.end,
          .strings = grammar::ObjectSyntax::Strings::kBare,
          .delimiter = kTags.value_closer,
          .not_in_names = "<"};
}

constexpr grammar::ObjectSyntax kInLines = arguments_with("</arg_key>\n<arg_value>", "</arg_value>\n");
constexpr grammar::ObjectSyntax kInOneLine = arguments_with("</arg_key><arg_value>", "</arg_value>");

// It reads both forms.
class Reader final : public CallReader {
 public:
  using CallReader::CallReader;

 private:
  bool take_syntax(Piece piece) override {
    if (is_named_) return false;
    if (name_.empty() && piece.is_blank()) return hold(piece);
    if (take_name(piece)) return true;
    is_named_ = true;
    return expect_arguments(
               std::make_unique<TaggedArguments>(kTags, kInLines, argument_kinds(syntax_, name_))) &&
           take(piece);
  }

  bool is_named_ = false;
};

class Format final : public CallFormat {
 public:
  Format(std::string_view sign, CallLayout layout, const grammar::ObjectSyntax& arguments)
      : CallFormat({.name = ToolCallFormat::kGlm,
                    .sign = sign,
                    .openers = {kOpener},
                    .other_markers = {kTags.name_opener, kTags.name_closer, kTags.value_opener,
                                      kTags.value_closer, kTags.end},
                    .arguments = &arguments}),
        layout_(layout) {}

  std::string write(std::span<const ToolCall> calls) const override {
    return write_calls(calls, kOpener, layout_, outline().arguments);
  }

  std::unique_ptr<CallReader> reader(std::string_view /*opener*/, const OutputSyntax& syntax,
                                     Transcript& out) const override {
    return std::make_unique<Reader>(syntax, out);
  }

  FreeText watched_text(GrammarParts& parts) const override {
    return parts.watching(kOpener, layout_, outline().arguments);
  }

 private:
  CallLayout layout_;
};

}  // namespace
}  // namespace glm

const CallFormat& glm45_calls() {
  static const glm::Format format("<tool_call>probe\n<arg_key>key</arg_key>\n",
                                  {.middle = "\n", .separator = "\n<tool_call>"}, glm::kInLines);
  return format;
}

const CallFormat& glm47_calls() {
  static const glm::Format format("<tool_call>probe<arg_key>key</arg_key>", {.separator = glm::kOpener},
                                  glm::kInOneLine);
  return format;
}

}  // namespace quire::chat
