#include "api/responses/input.h"

#include <utility>

#include "api/common_fields.h"
#include "api/custom_tools.h"
#include "api/media.h"
#include "api/responses/tools.h"
#include "serving/errors.h"

namespace quire::api::responses {
namespace {

using chat::Conversation;
using chat::Role;

// Takes items from the store, as fields that are named for the id that asked for them.
class Recaller {
 public:
  explicit Recaller(const serving::Origin& origin) : origin_(&origin) {}

  std::vector<Field> conversation_of(const Field& id) {
    return parse(id, find(id, /*is_response=*/true)->conversation).items();
  }

  Field item_named(const Field& id) { return parse(id, find(id, /*is_response=*/false)->json).item(0); }

  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::shared_ptr<const serving::Stored> find(const Field& id, bool is_response) const {
    const auto name = id.as<std::string>();
    if (!origin_->store) id.refuse("names something stored, and only a server stores responses");
    auto stored = origin_->store->find(origin_->tenant, name);
    if (stored && name.starts_with(kResponseIdPrefix) == is_response) return stored;
    throw serving::StatusError(
        404,
        fmt::format(
            "'{}' names '{:.100}', which is not stored under this API key. The server keeps only recent "
            "responses, until it stops: send the items themselves in 'input'.",
            id.path(), name),
        id.path(), is_response ? "previous_response_not_found" : "item_not_found");
  }

  Field parse(const Field& id, const std::string& items) {
    // The tree, the conversation, the template's values and its output.
    constexpr std::size_t kCopies = 4;
    text_bytes_ += items.size();
    if (text_bytes_ > kMaxRecalledBytes)
      id.refuse("is past the limit of {} MiB of stored items in a request", kMaxRecalledBytes >> 20);
    const std::string text = fmt::format(R"({{"items":[{}]}})", items);
    try {
      memory_bytes_ += kCopies * parsed_json_bytes(text);
    } catch (const std::runtime_error& error) {
      id.refuse("names too large a conversation: {}", error.what());
    }
    origin_->allowance->hold(serving::Allowance::Use::kStored, memory_bytes_);
    return id.with_value(std::move(parse_json_object<Json>(text)["items"]));
  }

  const serving::Origin* origin_;
  std::size_t text_bytes_ = 0;
  std::size_t memory_bytes_ = 0;
};

bool is_reference(const Field& item) {
  return item["type"] == "item_reference" || (!item["type"] && !item["role"] && item["id"]);
}

// All of the conversation's, with none that only stands for another.
std::vector<Field> list_items(const Field& body, Recaller& recaller) {
  std::vector<Field> items;
  if (const Field previous = body["previous_response_id"]) items = recaller.conversation_of(previous);
  const Field input = body["input"];
  if (input.json().is_string()) {
    items.push_back(input.with_value({{"role", "user"}, {"content", input.json()}}));
  } else if (input || items.empty()) {
    input.expect(input.json().is_array(), "a string or an array of items");
    for (const Field& item : input.items(kMaxMessages))
      items.push_back(is_reference(item) ? recaller.item_named(item["id"]) : item);
  }
  if (items.size() > kMaxMessages)
    input.refuse("takes the conversation past the limit of {} items", kMaxMessages);
  return items;
}

class ItemReader {
 public:
  ItemReader(Conversation& conversation, ToolIdentities& identities)
      : conversation_(&conversation), identities_(&identities), is_under_way_(!conversation.tools.empty()) {}

  void read(const Field& item) {
    const auto type = item["type"].value_or<std::string>("message");
    if (type == "message") {
      read_message(item);
    } else if (type == "reasoning") {
      const Field text = item[item["content"].json().empty() ? "summary" : "content"];
      if (text) conversation_->add_reasoning(text_of(text));
    } else if (type == "function_call") {
      add_call(item, read_full_name(item), read_arguments(item["arguments"], budget_));
    } else if (type == "custom_tool_call") {
      add_call(item, read_full_name(item), custom_arguments(item["input"]));
    } else if (type == "tool_search_call") {
      item["arguments"].expect(item["arguments"].json().is_object(), "an object");
      add_call(item, kToolSearchName, item["arguments"].json());
    } else if (type == "tool_search_output") {
      add_result(item, load_tools(item["tools"]));
    } else if (type == "additional_tools") {
      load_tools(item["tools"]);
    } else {
      item["type"].expect(
          type == "function_call_output" || type == "custom_tool_call_output",
          "a message, reasoning, an item_reference, or the call or output of a tool that the client runs");
      is_under_way_ = true;
      add_result(item, text_of(item["output"]));
    }
  }

  std::vector<chat::Tool> take_loaded_tools() { return std::move(loaded_tools_); }

 private:
  std::string text_of(const Field& content) const {
    if (content.json().is_string()) return content.as<std::string>();
    content.expect(content.json().is_array(), "a string or an array of text parts");
    std::string text;
    for (const Field& part : content.items(kMaxMessages)) {
      const auto type = part["type"].as<std::string>();
      const bool is_text = type.ends_with("_text") || type == "text" || type == "refusal";
      chat::append_line(text, is_text ? part[type == "refusal" ? "refusal" : "text"].as<std::string>()
                                      : note_of_media(part["type"], is_under_way_));
    }
    return text;
  }

  // Unlike those of other roles, a user's messages stay apart, if the template can take that.
  void read_message(const Field& item) {
    const std::optional<Role> role = role_named(item["role"].as<std::string>());
    item["role"].expect(role && role != Role::kTool, "system, developer, user or assistant");
    is_under_way_ |= role == Role::kAssistant;
    if (role == Role::kUser) conversation_->messages.push_back({.role = *role});
    conversation_->add_text(*role, text_of(item["content"]));
  }

  void add_call(const Field& item, std::string name, Json arguments) {
    is_under_way_ = true;
    conversation_->turn_of(Role::kAssistant)
        .tool_calls.push_back({item["call_id"].as<std::string>(), std::move(name), std::move(arguments)});
  }

  void add_result(const Field& item, std::string text) {
    conversation_->messages.push_back(
        {.role = Role::kTool, .content = std::move(text), .tool_call_id = item["call_id"].as<std::string>()});
  }

  // They join the list of tools. Returns what a search that has found them tells the model.
  std::string load_tools(const Field& list) {
    is_under_way_ = true;
    std::string text;
    for (chat::Tool& tool : read_tools(list, *identities_)) {
      chat::append_line(text, fmt::format("The tool {} is available.", tool.name));
      loaded_tools_.push_back(std::move(tool));
    }
    return text.empty() ? "No tool was found." : text;
  }

  Conversation* conversation_;
  ToolIdentities* identities_;
  ValueBudget budget_;
  bool is_under_way_;
  std::vector<chat::Tool> loaded_tools_;
};

Keeping keeping_of(const std::vector<Field>& items, const serving::Origin& origin) {
  Keeping keeping{.store = origin.store, .tenant = origin.tenant};
  for (const Field& item : items)
    keeping.conversation.append(keeping.conversation.empty() ? "" : ",").append(to_text(item.json()));
  return keeping;
}

}  // namespace

Conversation read_input(const Field& body, const serving::Origin& origin, ReplyOptions& reply) {
  Conversation conversation{.messages_field = "input", .tools = read_tools(body["tools"], reply.tools)};
  if (body["instructions"]) conversation.add_text(Role::kSystem, body["instructions"].as<std::string>());

  Recaller recaller(origin);
  const std::vector<Field> items = list_items(body, recaller);
  ItemReader reader(conversation, reply.tools);
  for (const Field& item : items) reader.read(item);
  add_tools(conversation, reader.take_loaded_tools(), body["input"]);

  if (body["store"].value_or(true) && origin.store) {
    reply.keeping = keeping_of(items, origin);
    origin.allowance->hold(serving::Allowance::Use::kStored,
                           recaller.memory_bytes() + reply.keeping->conversation.capacity());
  }
  return conversation;
}

}  // namespace quire::api::responses
