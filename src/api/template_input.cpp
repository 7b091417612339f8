#include "api/template_input.h"

#include <map>
#include <utility>

namespace quire::api {
namespace {

// With Python's spaces, as models have seen it in training.
std::string spaced(const Json& value) {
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

// Each is a name and the text of its arguments.
std::string write_calls(const CallSyntax& syntax,
                        const std::vector<std::pair<std::string, std::string>>& calls) {
  std::string text = fmt::format("{}{}", syntax.needs_opener() ? syntax.opener : "", syntax.first);
  std::string_view separator;
  for (const auto& [name, arguments] : calls) {
    text += fmt::format("{}{}{}{}{}{}", std::exchange(separator, syntax.separator), syntax.head, name,
                        syntax.middle, arguments, syntax.tail);
  }
  return text.append(syntax.last);
}

void add_paragraph(Json& message, std::string_view separator, std::string_view text) {
  auto& content = message["content"].get_ref<std::string&>();
  content.append(content.empty() ? "" : separator).append(text);
}

void describe_tools(const Json& tools, const Dialect& dialect, Json& messages) {
  std::string text = "You can call these functions:\n<tools>\n";
  for (const Json& tool : tools) text += spaced(tool) + '\n';
  text += "</tools>\n\nTo call one, write its name and a JSON object of its arguments like this:\n";
  text += write_calls(*dialect.calls, {{"NAME", R"({"KEY": "VALUE"})"}});

  Json& first = messages.front();
  if (first["role"] == "system") {
    add_paragraph(first, "\n\n", text);
  } else if (dialect.system_message) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", text}});
  } else {
    first["content"] = fmt::format("{}\n\n{}", text, first["content"].get<std::string>());
  }
}

// Calls become the assistant's text, and results the user's. Many templates insist that those two take turns.
Json with_calls_as_text(Json messages, const CallSyntax& syntax) {
  Json plain = Json::array();
  bool after_result = false;
  for (Json& message : messages) {
    if (message.contains("tool_calls")) {
      std::vector<std::pair<std::string, std::string>> calls;
      for (const Json& call : message["tool_calls"]) {
        calls.emplace_back(call["function"]["name"], spaced(call["function"]["arguments"]));
      }
      add_paragraph(message, "\n", write_calls(syntax, calls));
      message.erase("tool_calls");
    }
    const bool is_result = message["role"] == "tool";
    if (is_result) {
      const std::string result = message["content"];
      message = {{"role", "user"}, {"content", fmt::format("<tool_response>\n{}\n</tool_response>", result)}};
    }
    if (after_result && message["role"] == "user") {
      add_paragraph(plain.back(), "\n", message["content"].get<std::string>());
    } else {
      plain.push_back(std::move(message));
    }
    after_result = is_result;
  }
  return plain;
}

// Each call gets a message of its own, which its result follows.
Json with_single_calls(Json messages) {
  Json single = Json::array();
  for (std::size_t next = 0; next < messages.size();) {
    Json& message = messages[next++];
    if (!message.contains("tool_calls")) {
      single.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, Json> results;
    for (; next < messages.size() && messages[next]["role"] == "tool"; ++next) {
      results.emplace(messages[next].value("tool_call_id", ""), messages[next]);
    }
    for (const Json& call : std::exchange(message["tool_calls"], Json())) {
      message["tool_calls"] = Json::array({call});
      single.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      const auto [result, end] = results.equal_range(call.value("id", ""));
      if (result != end) single.push_back(std::move(results.extract(result).mapped()));
    }
    for (auto& [id, result] : results) single.push_back(std::move(result));
  }
  return single;
}

// Mistral's templates take only ids of nine letters and digits. These stay the same as a conversation grows.
void renumber_calls(Json& messages) {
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

}  // namespace

TemplateInput template_input(const Conversation& conversation, const Dialect& dialect) {
  Json messages = conversation.messages;
  for (Json& message : messages) {
    // Templates know it by either name.
    if (message.contains("reasoning_content")) message["reasoning"] = Json(message["reasoning_content"]);
  }
  Json tools = Json::array();
  for (const Tool& tool : conversation.tools)
    tools.push_back({{"type", "function"}, {"function", tool.function}});

  if (tools.empty() ? dialect.calls_without_tools : dialect.tools) {
    if (!dialect.parallel_calls) messages = with_single_calls(std::move(messages));
    if (dialect.calls->format == CallFormat::kMistral) renumber_calls(messages);
  } else {
    messages = with_calls_as_text(std::move(messages), *dialect.calls);
    if (!tools.empty()) describe_tools(tools, dialect, messages);
  }
  Json variables = conversation.variables;
  if (dialect.tools && !tools.empty()) variables["tools"] = std::move(tools);
  return {std::move(messages), std::move(variables)};
}

}  // namespace quire::api
