#include "chat/formats/call_text.h"

#include <utility>

#include "chat/formats/call_format.h"

namespace quire::chat {
namespace {

using grammar::ObjectSyntax;

std::string write_object(const Json& object, const ObjectSyntax& syntax);

std::string write_value(const Json& value, const ObjectSyntax& syntax) {
  if (value.is_string() && syntax.strings != ObjectSyntax::Strings::kJson) {
    const std::string quote = has_bare_values(&syntax) ? "" : unquoted_text(syntax.delimiter);
    return quote + value.get<std::string>() + quote;
  }
  const bool is_python = syntax.words == ObjectSyntax::Words::kPython;
  if (is_python && value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (is_python && value.is_null()) return "None";
  if (syntax.nests && value.is_object()) return write_object(value, syntax);
  if (!value.is_structured() || has_bare_values(&syntax)) return spaced_json(value);
  std::string text;
  for (const auto& [name, part] : value.items()) {
    text += text.empty() ? "" : syntax.between;
    text += (value.is_object() ? Json(name).dump() + ": " : "") + write_value(part, syntax);
  }
  return value.is_object() ? '{' + text + '}' : '[' + text + ']';
}

std::string write_object(const Json& object, const ObjectSyntax& syntax) {
  std::string text = unquoted_text(syntax.open);
  std::string_view between;
  for (const auto& [name, value] : object.items()) {
    text += fmt::format("{}{}{}{}{}{}", std::exchange(between, syntax.between),
                        unquoted_text(syntax.before_name), name, unquoted_text(syntax.after_name),
                        write_value(value, syntax), unquoted_text(syntax.after_value));
  }
  return text + unquoted_text(syntax.close);
}

}  // namespace

std::string write_calls(std::span<const ToolCall> calls, std::string_view opener, const CallLayout& layout,
                        const ObjectSyntax* arguments) {
  std::string text = unquoted_text(fmt::format("{}{}", opener, layout.first));
  std::string_view separator;
  for (const ToolCall& call : calls) {
    text += fmt::format("{}{}{}{}{}{}", unquoted_text(std::exchange(separator, layout.separator)),
                        unquoted_text(layout.head), call.name, unquoted_text(layout.middle),
                        arguments ? write_object(call.arguments, *arguments) : spaced_json(call.arguments),
                        unquoted_text(layout.tail));
  }
  return text + unquoted_text(layout.last);
}

void move_text_into_reasoning(Json& message) {
  if (!message.contains("tool_calls") || message["content"].get_ref<const std::string&>().empty()) return;
  std::string reasoning = message.value(kReasoningKeys.front(), "");
  append_line(reasoning, std::exchange(message["content"], "").get<std::string>());
  for (const char* key : kReasoningKeys) message[key] = reasoning;
}

std::string spaced_json(const Json& value) {
  std::string text;
  // This dump has a newline after each comma and inside each bracket, and none in a string.
  for (const char byte : value.dump(/*indent=*/0)) {
    if (byte != '\n') {
      text += byte;
    } else if (text.ends_with(',')) {
      text += ' ';
    }
  }
  return text;
}

}  // namespace quire::chat
