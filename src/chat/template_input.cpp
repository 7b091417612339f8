#include "chat/template_input.h"

#include <array>
#include <map>
#include <utility>

#include "chat/formats/call_text.h"
#include "chat/parsers/output_parser.h"
#include "text/prompt_encoder.h"
#include "text/utf8.h"

namespace quire::chat {
namespace {

// An assistant's text has the think tags that the model wrote. One that is to be continued may begin a call.
void unquote_think_tags(Json& messages, const TemplateTraits& traits, bool last_is_continued) {
  for (Json& message : messages) {
    if (message["role"] != "assistant") continue;
    const OutputSyntax syntax{
        .reasoning = traits.thinking_budget ? Reasoning::kPossible : Reasoning::kNone,
        .tags = traits.tags,
        .calls = last_is_continued && &message == &messages.back() ? traits.calls : nullptr};
    auto& content = message["content"].get_ref<std::string&>();
    for (const std::string_view marker : markers_of(syntax))
      content = replace_all(content, marker, unquoted_text(marker));
  }
}

// Mistral's templates take reasoning only as a part of the content.
void move_reasoning_into_text(Json& messages, const ThinkTags& tags) {
  for (Json& message : messages) {
    if (message.value("reasoning", "").empty()) continue;
    message["content"] = fmt::format("{}{}{}{}", unquoted_text(tags.opener), message.value("reasoning", ""),
                                     unquoted_text(tags.closer), message.value("content", ""));
    for (const char* key : kReasoningKeys) message.erase(key);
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

void describe_tools(const Json& tools, const CallFormat& format, ToolPlace place, Json& messages) {
  std::string text = unquoted_text("You can call these functions:\n<tools>\n");
  for (const Json& tool : tools) text += spaced_json(tool) + '\n';
  text +=
      unquoted_text(fmt::format("</tools>\n\nTo call one, write its name and {}its arguments like this:\n",
                                format.outline().arguments ? "" : "a JSON object of "));
  text += format.write(std::array{ToolCall{.name = "NAME", .arguments = {{"KEY", "VALUE"}}}});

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

// As Phi-4-mini's template takes them.
void put_tools_in_message(const Json& tools, Json& messages) {
  if (messages.front()["role"] != "system")
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", "You can call these functions."}});
  Json functions = Json::array();
  for (const Json& tool : tools) functions.push_back(tool["function"]);
  messages.front()["tools"] = spaced_json(functions);
}

// Calls become the assistant's text, and results the user's. Many templates insist that those two take turns.
Json with_calls_as_text(Json messages, const CallFormat& format) {
  Json plain = Json::array();
  bool after_result = false;
  for (Json& message : messages) {
    if (message.contains("tool_calls")) {
      std::vector<ToolCall> calls;
      for (const Json& call : message["tool_calls"]) {
        calls.push_back({.name = call["function"]["name"], .arguments = call["function"]["arguments"]});
      }
      add_paragraph(message, "\n", format.write(calls));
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

// Agents send several messages in one turn. One that the template would refuse joins the message before it.
Json with_turns_joined(Json messages, const TemplateTraits& traits) {
  Json joined = Json::array();
  const auto joins_last = [&](const Json& role) {
    if (joined.empty() || joined.back().contains("tool_calls")) return false;
    const Json& before = joined.back()["role"];
    if (before == "tool") return role == "user" && !traits.user_after_result;
    return role == before && role != "system" && !traits.repeated_roles;
  };
  for (Json& message : messages) {
    if (!joins_last(message["role"])) {
      joined.push_back(std::move(message));
      continue;
    }
    Json& last = joined.back();
    const auto& content = message["content"].get_ref<const std::string&>();
    if (!content.empty()) add_paragraph(last, "\n\n", content);
    for (const char* key : kReasoningKeys) {
      if (!message.contains(key)) continue;
      if (!last.contains(key)) last[key] = "";
      append_line(last[key].get_ref<std::string&>(), message.value(key, ""));
    }
    if (message.contains("tool_calls")) last["tool_calls"] = std::move(message["tool_calls"]);
  }
  return joined;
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

}  // namespace

Json template_messages(std::span<const Message> messages) {
  constexpr std::array kRoleNames = {"system", "user", "assistant", "tool"};
  Json list = Json::array();
  for (const Message& message : messages) {
    Json& object = list.emplace_back(Json::object());
    object.get_ref<Json::object_t&>().reserve(7);  // It would copy its members as it grew.
    object["role"] = kRoleNames.at(static_cast<std::size_t>(message.role));
    object["content"] = message.content;
    if (message.name) object["name"] = *message.name;
    if (message.role == Role::kTool) object["tool_call_id"] = message.tool_call_id;
    for (const auto& [id, name, arguments] : message.tool_calls) {
      object["tool_calls"].push_back(
          {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
    }
    if (!message.reasoning) continue;
    for (const char* key : kReasoningKeys) object[key] = *message.reasoning;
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
  if (!traits.calls->has_channels())
    unquote_think_tags(messages, traits, conversation.options.continue_final_message);
  if (traits.tags == &kMistralTags) move_reasoning_into_text(messages, *traits.tags);

  const bool lists_tools = !tools.empty() && place == ToolPlace::kTemplate;
  const bool takes_system = lists_tools ? traits.system_beside_tools : traits.system_message;
  messages = with_system_messages_placed(std::move(messages), takes_system,
                                         takes_system && traits.late_system_message);
  if (tools.empty() ? traits.calls_without_tools : lists_tools && traits.calls_beside_tools) {
    if (!traits.parallel_calls) messages = with_single_calls(std::move(messages));
  } else {
    messages = with_calls_as_text(std::move(messages), *traits.calls);
  }
  messages = with_turns_joined(std::move(messages), traits);
  if (!tools.empty() && !lists_tools) describe_tools(tools, *traits.calls, place, messages);
  if (lists_tools && traits.tools_in_message) put_tools_in_message(tools, messages);
  traits.calls->adapt(messages, variables);
  if (lists_tools || traits.no_tools == NoTools::kListedAnyway) {
    variables["tools"] = tools;
  } else if (traits.no_tools == NoTools::kEmptyList) {
    variables["tools"] = Json::array();
  }
  return {std::move(messages), std::move(variables)};
}

}  // namespace quire::chat
