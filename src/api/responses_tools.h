// The "tools" and "tool_choice" of /v1/responses.
#pragma once

#include <string>
#include <vector>

#include "api/conversation.h"

namespace quire::api {

// Templates know no namespaces, so the model sees a function's namespace as a part of its name.
std::string full_name(const std::string& space, const std::string& name);

struct Function {
  std::string space;  // Or empty.
  std::string name;
  Field field;
  std::string space_description;  // With the first function of a namespace.
};

// Refuses tools of other kinds. `tools` may be absent.
std::vector<Function> list_functions(const Field& tools);

// Of a call, or of a choice among the tools.
std::string read_full_name(const Field& reference);

void read_response_tools(const Field& body, Conversation& conversation);

}  // namespace quire::api
