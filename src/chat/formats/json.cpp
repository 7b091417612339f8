// The formats whose arguments are JSON. They differ only in what is around it.
#include <map>

#include "chat/formats/formats.h"
#include "chat/formats/grammar_parts.h"
#include "chat/parsers/json_call_reader.h"

namespace quire::chat {
namespace {

constexpr std::string_view kNameKey = R"({"name": ")";
constexpr std::string_view kArgumentsKey = R"(", "arguments": )";

class JsonCalls : public CallFormat {
 public:
  JsonCalls(Outline outline, CallLayout layout, JsonCallWrapping wrapping)
      : CallFormat(std::move(outline)), layout_(layout), wrapping_(wrapping) {}

  std::string write(std::span<const ToolCall> calls) const override {
    return write_calls(calls, wrapping_.is_unmarked ? "" : opener(), layout_, nullptr);
  }

  std::unique_ptr<CallReader> reader(std::string_view /*opener*/, const OutputSyntax& syntax,
                                     Transcript& out) const override {
    return json_call_reader(wrapping_, syntax, out);
  }

  FreeText watched_text(GrammarParts& parts) const override {
    FreeText text = parts.watching(opener(), layout_, nullptr);
    // Mistral's SentencePiece models put a space before the list.
    if (!layout_.first.empty()) text.after.front() = Sequence{{maybe(literal(" ")), text.after.front()}};
    return text;
  }

 protected:
  std::string_view opener() const { return outline().openers.front(); }
  const CallLayout& layout() const { return layout_; }

 private:
  CallLayout layout_;
  JsonCallWrapping wrapping_;
};

// Llama 3 mostly starts its output with the call's JSON.
class Llama3Calls final : public JsonCalls {
 public:
  using JsonCalls::JsonCalls;

  Expression calls(GrammarParts& parts) const override {
    return Sequence{{maybe(parts.spelled(opener())), parts.call(layout(), nullptr),
                     parts.further_calls(layout(), nullptr)}};
  }

  FreeText watched_text(GrammarParts& parts) const override {
    FreeText text{.loops = true};
    for (const Tool* tool : parts.tools()) {
      if (!tool->strict) continue;
      for (const std::string& lead : unmarked_call_leads(tool->name)) {
        text.triggers.emplace_back(lead);
        text.after.emplace_back(Sequence{{parts.arguments(*tool, nullptr), literal(layout().tail)}});
      }
    }
    return text;
  }
};

// The reader takes both of Mistral's forms, whichever the template has.
class MistralCalls final : public JsonCalls {
 public:
  MistralCalls(std::string_view sign, CallLayout layout)
      : JsonCalls({.name = ToolCallFormat::kMistral,
                   .sign = sign,
                   .openers = {"[TOOL_CALLS]"},
                   .other_markers = {kMistralArguments, kMistralCallId}},
                  layout, {.is_list = true, .has_bare_names = true}) {}

  // The templates take only ids of nine letters and digits. These stay the same as a conversation grows.
  void adapt(Json& messages, Json& /*variables*/) const override {
    std::map<std::string, std::size_t> numbers;
    const auto renumber = [&](Json& id) {
      id = fmt::format("c{:08}", numbers.try_emplace(id.dump(), numbers.size()).first->second);
    };
    for (Json& message : messages) {
      if (message["role"] == "tool") renumber(message["tool_call_id"]);
      if (!message.contains("tool_calls")) continue;
      for (Json& call : message["tool_calls"]) renumber(call["id"]);
    }
  }
};

}  // namespace

const CallFormat& hermes_calls() {
  static const JsonCalls format({.name = ToolCallFormat::kHermes,
                                 .sign = R"(<tool_call>{"name":)",
                                 .openers = {"<tool_call>"},
                                 .other_markers = {"</tool_call>"}},
                                {.head = "\n{\"name\": \"",
                                 .middle = kArgumentsKey,
                                 .tail = "}\n</tool_call>",
                                 .separator = "\n<tool_call>"},
                                {.closer = "</tool_call>"});
  return format;
}

const CallFormat& llama3_calls() {
  static const Llama3Calls format(
      {.name = ToolCallFormat::kLlama3,
       .sign = R"({"name": "probe", "parameters": {"key":)",
       .start = CallFormat::Start::kOpenerOrAnswer,
       .openers = {"<|python_tag|>"}},
      {.head = kNameKey, .middle = R"(", "parameters": )", .tail = "}", .separator = "; "},
      {.is_unmarked = true});
  return format;
}

const CallFormat& mistral_array_calls() {
  static const MistralCalls format(
      R"([TOOL_CALLS][{"name":)",
      {.first = "[", .head = kNameKey, .middle = kArgumentsKey, .tail = "}", .separator = ", ", .last = "]"});
  return format;
}

// Since Mistral Small 3.2.
const CallFormat& mistral_named_calls() {
  static const MistralCalls format("[TOOL_CALLS]probe[",
                                   {.middle = kMistralArguments, .separator = "[TOOL_CALLS]"});
  return format;
}

// Phi-4-mini's own template writes no calls, so its sign is the end of its list of tools.
const CallFormat& phi4_calls() {
  static const JsonCalls format({.name = ToolCallFormat::kPhi4,
                                 .sign = "<|/tool|>",
                                 .openers = {"<|tool_call|>"},
                                 .other_markers = {"<|/tool_call|>"}},
                                {.first = "[",
                                 .head = kNameKey,
                                 .middle = kArgumentsKey,
                                 .tail = "}",
                                 .separator = ", ",
                                 .last = "]<|/tool_call|>"},
                                {.closer = "<|/tool_call|>", .is_list = true});
  return format;
}

// What vLLM's template asks Phi-4-mini for.
const CallFormat& functools_calls() {
  static const JsonCalls format(
      {.name = ToolCallFormat::kPhi4, .sign = R"(functools[{"name":)", .openers = {"functools["}},
      {.head = kNameKey, .middle = kArgumentsKey, .tail = "}", .separator = ", ", .last = "]"},
      {.closer = "]"});
  return format;
}

}  // namespace quire::chat
