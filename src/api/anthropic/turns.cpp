#include "api/anthropic/turns.h"

#include <set>

#include "api/common_fields.h"
#include "api/media.h"

namespace quire::api::anthropic {
namespace {

using chat::Conversation;
using chat::Role;

// Claude Code starts its system prompt with such a line. It differs in each request, so no prefix would ever
// be found in the cache.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";

chat::Tool read_client_tool(const Field& tool) {
  tool["type"].expect(!tool["type"] || tool["type"] == "custom", "\"custom\", as Quire has no other tools");
  tool["input_examples"].refuse_unless(Json::array());
  return read_tool(tool, "input_schema");
}

// The model sees a deferred tool from the start, since a change to the list would void the cached prefix.
std::string note_of_tool(const std::string& name) { return fmt::format("The tool {} is available.", name); }

class TurnReader {
 public:
  explicit TurnReader(Conversation& conversation)
      : conversation_(&conversation), is_under_way_(!conversation.tools.empty()) {}

  void read_system(const Field& system) {
    std::string text = system ? text_of(system) : "";
    if (text.starts_with(kBillingLine)) {
      const std::size_t end = text.find('\n');
      text.erase(0, end == std::string::npos ? end : end + 1);
    }
    if (!text.empty()) conversation_->add_text(Role::kSystem, text);
  }

  void read_message(const Field& message) {
    const auto name = message["role"].as<std::string>();
    message["role"].expect(name == "user" || name == "assistant" || name == "system",
                           "user, assistant or system");
    const Role role = *role_named(name);
    is_under_way_ |= role == Role::kAssistant;
    const Field content = message["content"];
    if (!content.json().is_array()) return conversation_->add_text(role, text_of(content));
    for (const Field& block : content.items(kMaxMessages)) {
      role == Role::kAssistant ? read_assistants_block(block) : read_block(block, role);
    }
  }

  void change_tools(const Field& messages) {
    add_tools(*conversation_, std::move(added_tools_), messages);
    std::erase_if(conversation_->tools,
                  [&](const chat::Tool& tool) { return removed_tools_.contains(tool.name); });
  }

 private:
  std::string text_of(const Field& content) const {
    if (content.json().is_string()) return content.as<std::string>();
    content.expect(content.json().is_array(), "a string or an array of text blocks");
    std::string text;
    for (const Field& block : content.items(kMaxMessages)) chat::append_line(text, text_of_block(block));
    return text;
  }

  std::string text_of_block(const Field& block) const {
    const Field type = block["type"];
    if (type == "text") return block["text"].as<std::string>();
    if (type == "tool_reference") return note_of_tool(block["tool_name"].as<std::string>());
    if (type == "search_result") return text_of_source(block, block["source"], block["content"]);
    if (type == "document") {
      const Field source = block["source"];
      if (source["type"] == "text") return text_of_source(block, block["context"], source["data"]);
      if (source["type"] == "content") return text_of_source(block, block["context"], source["content"]);
    }
    return note_of_media(type, is_under_way_);
  }

  std::string text_of_source(const Field& block, const Field& subtitle, const Field& content) const {
    block["citations"]["enabled"].refuse_unless(false);
    auto text = block["title"].value_or<std::string>("");
    chat::append_line(text, subtitle.value_or<std::string>(""));
    chat::append_line(text, text_of(content));
    return text;
  }

  void read_block(const Field& block, Role role) {
    const Field type = block["type"];
    if (type == "tool_result" && role == Role::kUser) {
      read_result(block);
    } else if (type == "tool_addition") {
      conversation_->add_text(role, note_of_tool(add_tool(block["tool"])));
    } else if (type == "tool_removal") {
      const std::string& name = *removed_tools_.insert(referred_name(block["tool"])).first;
      conversation_->add_text(role, fmt::format("The tool {} is no longer available.", name));
    } else {
      conversation_->add_text(role, text_of_block(block));
    }
  }

  void read_result(const Field& block) {
    is_under_way_ = true;
    const std::string text = block["content"] ? text_of(block["content"]) : "";
    const bool has_failed = block["is_error"].value_or(false) || block["status"] == "failed";
    conversation_->messages.push_back({.role = Role::kTool,
                                       .content = has_failed ? "Error: " + text : text,
                                       .tool_call_id = block["tool_use_id"].as<std::string>()});
  }

  static std::string referred_name(const Field& tool) {
    tool["type"].expect(tool["type"] == "tool_reference", "\"tool_reference\", as Quire has no other tools");
    return tool["name"].as<std::string>();
  }

  // Returns its name.
  std::string add_tool(const Field& tool) {
    std::string name = tool["type"] == "tool_definition"
                           ? added_tools_.emplace_back(read_client_tool(tool["definition"])).name
                           : referred_name(tool);
    removed_tools_.erase(name);
    return name;
  }

  void read_assistants_block(const Field& block) {
    const auto type = block["type"].as<std::string>();
    if (type == "text") {
      conversation_->add_text(Role::kAssistant, block["text"].as<std::string>());
    } else if (type == "tool_use") {
      block["input"].expect(block["input"].json().is_object(), "an object");
      conversation_->turn_of(Role::kAssistant)
          .tool_calls.push_back(
              {block["id"].as<std::string>(), block["name"].as<std::string>(), block["input"].json()});
    } else if (type != "redacted_thinking") {  // Only the model that wrote one could read it.
      block["type"].expect(type == "thinking", "text, thinking or tool_use");
      conversation_->add_reasoning(block["thinking"].as<std::string>());
    }
  }

  Conversation* conversation_;
  bool is_under_way_;
  std::vector<chat::Tool> added_tools_;
  std::set<std::string> removed_tools_;
};

}  // namespace

Field read_turns(const Field& body, Conversation& conversation) {
  if (const Field tools = body["tools"]) {
    for (const Field& tool : tools.items(kMaxTools)) conversation.tools.push_back(read_client_tool(tool));
  }
  TurnReader reader(conversation);
  reader.read_system(body["system"]);
  const std::vector<Field> messages = body["messages"].items(kMaxMessages);
  if (messages.empty()) body["messages"].refuse("must not be empty");
  Field effort = body["output_config"]["effort"];
  for (const Field& message : messages) {
    reader.read_message(message);
    if (const Field later = message["output_config"]["effort"]) effort = later;
  }
  reader.change_tools(body["messages"]);
  return effort;
}

}  // namespace quire::api::anthropic
