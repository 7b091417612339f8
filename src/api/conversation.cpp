#include "api/conversation.h"

#include <algorithm>

#include "api/limits.h"
#include "base/json.h"

namespace quire::api {

Tool read_tool(const Field& function, std::string_view schema_key) {
  function.expect(function.json().is_object(), "an object");
  const auto name = function["name"].as<std::string>();
  function["name"].expect(
      !name.empty() && name.size() <= kMaxToolNameBytes && std::ranges::all_of(name, may_be_in_tool_name),
      fmt::format("1 to {} bytes of letters, digits and _-.:/", kMaxToolNameBytes));
  const Field schema = function[schema_key];
  schema.expect(!schema || schema.json().is_object(), "a JSON schema");

  // Many templates fail without a description or a schema.
  const Json no_parameters = {{"type", "object"}, {"properties", Json::object()}};
  return {.name = name,
          .function = {{"name", name},
                       {"description", function["description"].value_or<std::string>("")},
                       {"parameters", schema ? schema.json() : no_parameters}},
          .parameters = schema,
          .strict = function["strict"].value_or(false)};
}

Json arguments_of(const std::string& text) {
  if (text.empty()) return Json::object();
  try {
    return parse_json_object<Json>(text);
  } catch (const std::runtime_error&) {
    return {{"INVALID_JSON", text}};
  }
}

Json read_arguments(const Field& text, ValueBudget& budget) {
  Json arguments = arguments_of(text.as<std::string>());
  budget.spend(arguments, text);
  return arguments;
}

Json tool_call(const std::string& id, const std::string& name, Json arguments) {
  return {
      {"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", std::move(arguments)}}}};
}

ToolChoice read_tool_mode(const Field& mode, std::string_view kind) {
  if (mode.json() == "none") return ToolChoice::kNone;
  if (mode.json() == "required") return ToolChoice::kRequired;
  mode.expect(!mode || mode.json() == "auto", kind);
  return ToolChoice::kAuto;
}

void require_tool(Conversation& conversation, const Field& name) {
  conversation.tool_choice = ToolChoice::kRequired;
  conversation.required_tool = name.as<std::string>();
  name.expect(std::ranges::count(conversation.tools, *conversation.required_tool, &Tool::name) > 0,
              "the name of one of the tools");
}

void set_reasoning_effort(Conversation& conversation, const Field& effort) {
  if (!effort) return;
  const auto level = effort.as<std::string>();
  conversation.variables["reasoning_effort"] = level;
  conversation.variables.emplace("enable_thinking", level != "none");
}

}  // namespace quire::api
