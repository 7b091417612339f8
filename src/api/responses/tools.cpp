#include "api/responses/tools.h"

#include <algorithm>
#include <utility>

#include "api/common_fields.h"
#include "api/custom_tools.h"

namespace quire::api::responses {
namespace {

std::string full_name(const std::string& space, const std::string& name) {
  if (space.empty()) return name;
  return space + (space.ends_with("__") ? "" : "__") + name;
}

// Codex offers this unasked. It is a search of OpenAI's stored pages, of which there are none here.
bool is_offline_search(const Field& tool) {
  return tool["type"] == "web_search" && tool["external_web_access"] == false;
}

std::pair<chat::Tool, ToolIdentity::Kind> read_as_function(const Field& tool) {
  using enum ToolIdentity::Kind;
  if (tool["type"] == "custom") return {read_custom_tool(tool), kCustom};
  if (tool["type"] == "tool_search") {
    tool["execution"].expect(tool["execution"] == "client", "\"client\", as Quire runs no tools");
    const Field schema = tool["parameters"];
    schema.expect(!schema || schema.json().is_object(), "a JSON schema");
    return {{kToolSearchName, tool["description"].value_or<std::string>(""), schema}, kSearch};
  }
  tool["type"].expect(tool["type"] == "function", "function, custom or tool_search, as Quire runs no tools");
  return {read_tool(tool, "parameters"), kFunction};
}

chat::Tool read_in_namespace(const Field& field, const std::string& space, ToolIdentities& identities) {
  auto [tool, kind] = read_as_function(field);
  std::string own_name = std::exchange(tool.name, full_name(space, tool.name));
  identities[tool.name] = {kind, std::move(own_name), space};
  return tool;
}

// Its description goes before that of its first tool.
void read_namespace(const Field& field, std::vector<chat::Tool>& tools, ToolIdentities& identities) {
  const auto space = field["name"].as<std::string>();
  field["name"].expect(
      space.size() <= kMaxToolNameBytes && std::ranges::all_of(space, chat::may_be_in_tool_name),
      "a name such as a function may have");
  auto description = field["description"].value_or<std::string>("");
  for (const Field& inner : field["tools"].items(kMaxTools)) {
    chat::Tool& tool = tools.emplace_back(read_in_namespace(inner, space, identities));
    chat::append_line(description, tool.description);
    tool.description = std::exchange(description, {});
  }
}

Field name_in_choice(const Field& reference) {
  return reference["name"].with_value(read_full_name(reference));
}

chat::ToolChoice read_mode(const Field& mode) { return read_tool_mode(mode, "none, auto or required"); }

}  // namespace

std::string read_full_name(const Field& reference) {
  return full_name(reference["namespace"].value_or<std::string>(""), reference["name"].as<std::string>());
}

std::vector<chat::Tool> read_tools(const Field& list, ToolIdentities& identities) {
  std::vector<chat::Tool> tools;
  if (!list) return tools;
  for (const Field& tool : list.items(kMaxTools)) {
    if (tool["type"] == "namespace") {
      read_namespace(tool, tools, identities);
    } else if (!is_offline_search(tool)) {
      tools.push_back(read_in_namespace(tool, "", identities));
    }
    if (tools.size() > kMaxTools) list.refuse("has more functions than the limit of {}", kMaxTools);
  }
  return tools;
}

void read_tool_choice(const Field& choice, chat::Conversation& conversation) {
  if (!choice.json().is_object()) {
    conversation.tool_choice = read_mode(choice);
  } else if (choice["type"] == "allowed_tools") {
    std::vector<Field> names = choice["tools"].items(kMaxTools);
    for (Field& name : names) name = name_in_choice(name);
    allow_tools(conversation, names);
    conversation.tool_choice = read_mode(choice["mode"]);
  } else {
    choice["type"].expect(choice["type"] == "function" || choice["type"] == "custom",
                          "function, custom or allowed_tools");
    require_tool(conversation, name_in_choice(choice));
  }
}

}  // namespace quire::api::responses
