#include "api/responses/tools.h"

#include <algorithm>
#include <set>
#include <utility>

#include "api/common_fields.h"

namespace quire::api::responses {
namespace {

struct Function {
  std::string space;  // Or empty.
  std::string name;
  Field field;
  std::string space_description;  // With the first function of a namespace.
};

std::string full_name(const std::string& space, const std::string& name) {
  if (space.empty()) return name;
  return space + (space.ends_with("__") ? "" : "__") + name;
}

// Codex offers this unasked. It is a search of OpenAI's stored pages, of which there are none here.
bool is_offline_search(const Field& tool) {
  return tool["type"].json() == "web_search" && tool["external_web_access"].json() == false;
}

Function read_function(const Field& tool, const std::string& space) {
  tool["type"].expect(tool["type"].json() == "function", "\"function\", as Quire has no other tools");
  return {space, tool["name"].as<std::string>(), tool};
}

std::vector<Function> list_functions(const Field& tools) {
  std::vector<Function> functions;
  if (!tools) return functions;
  for (const Field& tool : tools.items(kMaxTools)) {
    if (tool["type"].json() == "namespace") {
      const auto space = tool["name"].as<std::string>();
      tool["name"].expect(
          space.size() <= kMaxToolNameBytes && std::ranges::all_of(space, chat::may_be_in_tool_name),
          "a name such as a function may have");
      const std::size_t first = functions.size();
      for (const Field& inner : tool["tools"].items(kMaxTools))
        functions.push_back(read_function(inner, space));
      if (first < functions.size()) tool["description"].read_into(functions[first].space_description);
    } else if (!is_offline_search(tool)) {
      functions.push_back(read_function(tool, ""));
    }
    if (functions.size() > kMaxTools) tools.refuse("has more functions than the limit of {}", kMaxTools);
  }
  return functions;
}

void keep_allowed(const Field& allowed, std::vector<chat::Tool>& tools) {
  std::set<std::string> names;
  for (const Field& reference : allowed.items(kMaxTools)) {
    const std::string& name = *names.insert(read_full_name(reference)).first;
    reference["name"].expect(std::ranges::count(tools, name, &chat::Tool::name) > 0,
                             "the name of one of the tools");
  }
  std::erase_if(tools, [&](const chat::Tool& tool) { return !names.contains(tool.name); });
}

chat::ToolChoice read_mode(const Field& mode) { return read_tool_mode(mode, "none, auto or required"); }

void read_choice(const Field& choice, chat::Conversation& conversation) {
  if (!choice.json().is_object()) {
    conversation.tool_choice = read_mode(choice);
  } else if (choice["type"].json() == "allowed_tools") {
    keep_allowed(choice["tools"], conversation.tools);
    conversation.tool_choice = read_mode(choice["mode"]);
  } else {
    choice["type"].expect(choice["type"].json() == "function", "function or allowed_tools");
    require_tool(conversation, choice["name"].with_value(read_full_name(choice)));
  }
}

}  // namespace

std::string read_full_name(const Field& reference) {
  return full_name(reference["namespace"].value_or<std::string>(""), reference["name"].as<std::string>());
}

NamespacedTools read_tools(const Field& body, chat::Conversation& conversation) {
  NamespacedTools namespaced;
  for (const Function& function : list_functions(body["tools"])) {
    chat::Tool& tool = conversation.tools.emplace_back(read_tool(function.field, "parameters"));
    tool.name = full_name(function.space, function.name);
    const std::string own_description = std::exchange(tool.description, function.space_description);
    chat::append_line(tool.description, own_description);
    if (!function.space.empty())
      namespaced[tool.name] = {{"name", function.name}, {"namespace", function.space}};
  }
  read_choice(body["tool_choice"], conversation);
  body["parallel_tool_calls"].read_into(conversation.parallel_calls);
  return namespaced;
}

}  // namespace quire::api::responses
