#include "chat/template_input.h"

#include <array>
#include <map>
#include <utility>

#include "chat/parsers/output_parser.h"
#include "text/prompt_encoder.h"
#include "text/utf8.h"

namespace quire::chat {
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

// Each is a name and the text of its arguments, which stay quoted.
std::string write_calls(const ToolCallSyntax& syntax,
                        const std::vector<std::pair<std::string, std::string>>& calls) {
  std::string text =
      unquoted_text(fmt::format("{}{}", syntax.needs_opener() ? syntax.opener : "", syntax.first));
  std::string_view separator;
  for (const auto& [name, arguments] : calls) {
    text += fmt::format("{}{}{}{}{}{}", unquoted_text(std::exchange(separator, syntax.separator)),
                        unquoted_text(syntax.head), name, unquoted_text(syntax.middle), arguments,
                        unquoted_text(syntax.tail));
  }
  return text.append(unquoted_text(syntax.last));
}

// An assistant's text has the think tags that the model wrote. One that is to be continued may begin a call.
void unquote_think_tags(Json& messages, const TemplateTraits& traits, bool last_is_continued) {
  for (Json& message : messages) {
    if (message["role"] != "assistant") continue;
    const OutputSyntax syntax{
        .reasoning = traits.think_tags ? Reasoning::kPossible : Reasoning::kNone,
        .calls = last_is_continued && &message == &messages.back() ? traits.calls : nullptr};
    auto& content = message["content"].get_ref<std::string&>();
    for (const std::string_view marker : markers_of(syntax))
      content = replace_all(content, marker, unquoted_text(marker));
  }
}

void add_paragraph(Json& message, std::string_view separator, std::string_view text) {
  auto& content = message["content"].get_ref<std::string&>();
  content.append(content.empty() ? "" : separator).append(text);
}

// A system message that the template would drop or refuse joins the message before it, or else the user's
// next.
Json with_system_messages_placed(Json messages, bool takes_first, bool takes_late) {
  Json placed = Json::array();
  bool awaits_user = false;
  for (Json& message : messages) {
    const bool moves = message["role"] == "system" && !(placed.empty() ? takes_first : takes_late);
    const bool joins = moves ? !placed.empty() && placed.back()["role"] != "assistant"
                             : awaits_user && message["role"] == "user";
    awaits_user = moves && (awaits_user || !joins);
    if (joins) {
      add_paragraph(placed.back(), "\n\n", message["content"].get_ref<const std::string&>());
    } else {
      if (moves) message["role"] = "user";
      placed.push_back(std::move(message));
    }
  }
  return placed;
}

void describe_tools(const Json& tools, const ToolCallSyntax& syntax, ToolPlace place, Json& messages) {
  std::string text = unquoted_text("You can call these functions:\n<tools>\n");
  for (const Json& tool : tools) text += spaced(tool) + '\n';
  text += unquoted_text(
      "</tools>\n\nTo call one, write its name and a JSON object of its arguments like this:\n");
  text += write_calls(syntax, {{"NAME", R"({"KEY": "VALUE"})"}});

  const bool has_system = messages.front()["role"] == "system";
  if (place == ToolPlace::kSystemMessage) {
    if (!has_system) messages.insert(messages.begin(), Json{{"role", "system"}, {"content", ""}});
    add_paragraph(messages.front(), "\n\n", text);
    return;
  }
  Json* user = nullptr;
  for (Json& message : messages) {
    if (message["role"] == "user" && (!user || place == ToolPlace::kLastUserMessage)) user = &message;
  }
  if (user) {
    (*user)["content"] = fmt::format("{}\n\n{}", text, (*user)["content"].get<std::string>());
  } else {
    messages.insert(messages.begin() + (has_system ? 1 : 0), Json{{"role", "user"}, {"content", text}});
  }
}

// Calls become the assistant's text, and results the user's. Many templates insist that those two take turns.
Json with_calls_as_text(Json messages, const ToolCallSyntax& syntax) {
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
      message = {{"role", "user"},
                 {"content", fmt::format("{}\n{}\n{}", unquoted_text(kResultOpener), result,
                                         unquoted_text(kResultCloser))}};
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

Json template_messages(std::span<const Message> messages) {
  constexpr std::array kRoleNames = {"system", "user", "assistant", "tool"};
  Json list = Json::array();
  for (const Message& message : messages) {
    Json& object = list.emplace_back(Json::object());
    object.get_ref<Json::object_t&>().reserve(6);  // It would copy its members as it grew.
    object["role"] = kRoleNames.at(static_cast<std::size_t>(message.role));
    object["content"] = message.content;
    if (message.name) object["name"] = *message.name;
    if (message.reasoning) object["reasoning_content"] = *message.reasoning;
    if (message.role == Role::kTool) object["tool_call_id"] = message.tool_call_id;
    for (const auto& [id, name, arguments] : message.tool_calls) {
      object["tool_calls"].push_back(
          {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
    }
    if (message.reasoning) object["reasoning"] = *message.reasoning;  // Templates know it by either name.
  }
  return list;
}

// Many templates fail without a description or a schema.
Json template_tools(std::span<const Tool> tools) {
  const Json no_parameters = {{"type", "object"}, {"properties", Json::object()}};
  Json list = Json::array();
  for (const Tool& tool : tools) {
    Json function = {{"name", tool.name},
                     {"description", tool.description},
                     {"parameters", tool.parameters ? tool.parameters.json() : no_parameters}};
    list.push_back({{"type", "function"}, {"function", std::move(function)}});
  }
  return list;
}

TemplateInput template_input(const Conversation& conversation, const Json& tools, Json variables,
                             const TemplateTraits& traits, ToolPlace place) {
  Json messages = template_messages(conversation.messages);
  unquote_think_tags(messages, traits, conversation.options.continue_final_message);

  const bool lists_tools = !tools.empty() && place == ToolPlace::kTemplate;
  const bool takes_system = lists_tools ? traits.system_beside_tools : traits.system_message;
  messages = with_system_messages_placed(std::move(messages), takes_system,
                                         takes_system && traits.late_system_message);
  if (tools.empty() ? traits.calls_without_tools : lists_tools) {
    if (!traits.parallel_calls) messages = with_single_calls(std::move(messages));
    if (traits.calls->format == ToolCallFormat::kMistral) renumber_calls(messages);
  } else {
    messages = with_calls_as_text(std::move(messages), *traits.calls);
    if (!tools.empty()) describe_tools(tools, *traits.calls, place, messages);
  }
  if (lists_tools || traits.no_tools == NoTools::kListedAnyway) {
    variables["tools"] = tools;
  } else if (traits.no_tools == NoTools::kEmptyList) {
    variables["tools"] = Json::array();
  }
  return {std::move(messages), std::move(variables)};
}

}  // namespace quire::chat
