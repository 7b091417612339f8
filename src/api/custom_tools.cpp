#include "api/custom_tools.h"

#include "api/common_fields.h"

namespace quire::api {
namespace {

constexpr const char* kInputArgument = "input";

Json input_schema(const Field& format) {
  Json schema = {{"type", "string"}, {"description", "The tool's whole input."}};
  if (!format || format["type"] == "text") return schema;
  format["type"].expect(format["type"] == "grammar", "text or grammar");
  const Field grammar = format["grammar"] ? format["grammar"] : format;
  const Field syntax = grammar["syntax"];
  syntax.expect(syntax == "lark" || syntax == "regex", "lark or regex");
  const auto definition = grammar["definition"].as<std::string>();
  schema["description"] = fmt::format("The tool's whole input, which must match this {}:\n{}",
                                      syntax == "lark" ? "Lark grammar" : "regex", definition);
  if (syntax == "regex") schema["pattern"] = fmt::format("^(?:{})$", definition);
  return schema;
}

}  // namespace

chat::Tool read_custom_tool(const Field& tool) {
  const Json input = input_schema(tool["format"]);
  return {.name = read_tool_name(tool["name"]),
          .description = tool["description"].value_or<std::string>(""),
          .parameters = tool["format"].with_value({{"type", "object"},
                                                   {"properties", {{kInputArgument, input}}},
                                                   {"required", Json::array({kInputArgument})}}),
          .strict = input.contains("pattern")};
}

Json custom_arguments(const Field& input) { return {{kInputArgument, input.as<std::string>()}}; }

// Models sometimes give the argument a name of their own.
std::string custom_input(const std::string& arguments) {
  const Json object = chat::parse_arguments(arguments);
  const auto input = object.size() == 1 ? object.begin() : object.find(kInputArgument);
  return input != object.end() && input->is_string() ? input->get<std::string>() : arguments;
}

}  // namespace quire::api
