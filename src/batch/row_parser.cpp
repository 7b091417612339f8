#include "batch/row_parser.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "api/common_fields.h"
#include "api/endpoints.h"
#include "serving/errors.h"
#include "serving/service.h"

namespace quire::batch {
namespace {

constexpr const char* kCompletionsPath = "/v1/completions";
constexpr const char* kChatPath = "/v1/chat/completions";
constexpr const char* kResponsesPath = "/v1/responses";
constexpr const char* kTokensPath = "/inference/v1/generate";
constexpr const char* kEmbeddingsPath = "/v1/embeddings";

// Those that a model works on.
const std::vector<std::string_view>& row_paths() {
  static const std::vector<std::string_view> paths = [] {
    std::vector<std::string_view> all = api::post_paths();
    std::erase_if(all, [](std::string_view path) {
      return api::need_of(path) == serving::Need::kAny || path.starts_with("/v1/messages");
    });
    return all;
  }();
  return paths;
}

// Removes a key, and returns its value or null.
Json take(Json& object, const char* key) {
  if (!object.contains(key)) return nullptr;
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

Json read_object(const Row& row, std::string& custom_id) {
  Json object;
  try {
    object = parse_json_object<Json>(row.text);
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("", fmt::format("row {}: {}", row.number, error.what()), "invalid_json_line");
  }
  const Json id = take(object, "custom_id");
  if (id.is_string()) {
    custom_id = id;
  } else if (id.is_number_integer()) {
    custom_id = id.dump();
  } else if (!id.is_null()) {
    throw InvalidRequest("custom_id", "custom_id must be a string");
  }
  return object;
}

bool has_any(const Json& body, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys,
                             [&](const char* key) { return body.contains(key) && !body[key].is_null(); });
}

void add_generation_defaults(const RowDefaults& defaults, RowRequest& request) {
  Json& body = request.path == kTokensPath ? request.body["sampling_params"] : request.body;
  if (body.is_null()) body = Json::object();
  if (!body.is_object()) return;  // Its reader refuses it.
  if (defaults.max_tokens && !api::limits_length(Field(body, serving::refuse_request))) {
    body[request.path == kResponsesPath ? "max_output_tokens" : "max_tokens"] = *defaults.max_tokens;
  }
  for (const auto& [key, value] : defaults.sampling.items()) {
    const bool has_synonym =
        (key == "repetition_penalty" && has_any(body, {"repeat_penalty"})) ||
        (key == "stop" && has_any(body, {"stop_sequences", "stop_strings", "stop_words"}));
    if (!has_synonym && !has_any(body, {key.c_str()})) body[key] = value;
  }
}

// A conversation's own system message wins.
void add_system_prompt(const std::string& text, RowRequest& request) {
  if (request.path != kChatPath && request.path != kResponsesPath) return;
  Json& messages = request.body[request.path == kChatPath ? "messages" : "input"];
  const auto instructs = [](const Json& message) {
    return message.contains("role") && (message["role"] == "system" || message["role"] == "developer");
  };
  if (std::ranges::any_of(messages, instructs)) return;
  if (request.path == kResponsesPath) {
    if (!has_any(request.body, {"instructions"})) request.body["instructions"] = text;
  } else if (messages.is_array() && !messages.empty()) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", text}});
  }
}

bool has_prompt(const Json& object) { return has_any(object, {"prompt", "messages"}); }

bool is_row_path(const Json& url) {
  return url.is_string() && std::ranges::count(row_paths(), url.get_ref<const std::string&>()) > 0;
}

// Whether it is OpenAI's {"method", "url", "body"}. Beside a prompt, those may be a data set's own columns.
bool wraps_request(const Json& object) {
  if (!has_prompt(object))
    return object.contains("body") || object.contains("url") || object.contains("method");
  return (object.contains("body") && object["body"].is_object()) ||
         (object.contains("url") && is_row_path(object["url"]));
}

// The request, or in a bare body the model's input, which may be large.
std::vector<std::string_view> keys_not_carried(const Json& object) {
  if (wraps_request(object)) return {"method", "url", "body"};
  if (has_prompt(object)) return {"prompt", "messages", "tools", "response_format"};
  return {"token_ids", "input", "query", "queries", "documents", "text_1", "text_2", "data_1", "data_2"};
}

Json other_keys_of(const Json& object) {
  const std::vector<std::string_view> inputs = keys_not_carried(object);
  Json::object_t others;
  for (const auto& [key, value] : object.items()) {
    if (std::ranges::count(inputs, key) == 0) others.emplace_back(key, value);
  }
  return others;
}

Json other_cells_of(const Cells& cells) {
  Json::object_t others;
  others.reserve(cells.others.size());
  for (const auto& [name, text] : cells.others) others.emplace_back(name, text);
  return others;
}

void add_pooling_defaults(const RowDefaults& defaults, RowRequest& request) {
  Json& body = request.body;
  if (defaults.truncate && !has_any(body, {"truncate", "truncation"})) body["truncate"] = true;
  if (defaults.dimensions && request.path == kEmbeddingsPath &&
      !has_any(body, {"dimensions", "output_dimension"})) {
    body["dimensions"] = *defaults.dimensions;
  }
  if (has_any(body, {"prompt", "prompt_name", "input_type", "task", "instruction", "chat_template_kwargs"}))
    return;
  if (defaults.prompt_name) body["prompt_name"] = *defaults.prompt_name;
  if (defaults.prompt_text) body["prompt"] = *defaults.prompt_text;
}

// A sum would give the next row's seed to the next job.
std::optional<std::uint64_t> seed_of_row(std::int64_t job_seed, std::int64_t row_number) {
  if (job_seed == -1) return std::nullopt;
  return job_seed == 0 ? row_number : digest_of(fmt::format("{} {}", job_seed, row_number));
}

}  // namespace

std::optional<std::string> custom_id_of(const Row& row) {
  if (row.cells) return row.cells->fault.empty() ? std::optional(label_of(row).custom_id) : std::nullopt;
  if (row.too_long()) return std::nullopt;
  std::string custom_id = std::to_string(row.number);
  try {
    read_object(row, custom_id);
  } catch (const InvalidRequest&) {
    return std::nullopt;
  }
  return custom_id;
}

Json RowParser::read_body(const Row& row, RowLabel& label) const {
  if (format_ == InputFormat::kJsonl) {
    Json object = read_object(row, label.custom_id);
    label.columns = other_keys_of(object);
    return object;
  }
  if (row.cells) label.columns = other_cells_of(*row.cells);
  if (row.cells && !row.cells->fault.empty()) throw InvalidRequest("", row.cells->fault, "invalid_table_row");
  const std::string& prompt = row.cells ? row.cells->prompt : row.text;
  Json body = {{"prompt", prompt}};
  if (!defaults_.max_tokens && (defaults_.chat || models_.task(body) == Task::kGenerate)) {
    body["max_tokens"] = models_.plain_max_tokens(prompt);
  }
  return body;
}

// Takes the request out of OpenAI's {"method", "url", "body"}, if it is in one.
RowRequest RowParser::unwrap(Json object) const {
  if (!wraps_request(object)) return without_url(std::move(object));
  if (const Json method = take(object, "method"); !method.is_null() && method != "POST") {
    throw InvalidRequest("method", "method must be POST");
  }
  Json body = take(object, "body");
  if (!body.is_object()) throw InvalidRequest("body", "body must be an object");
  const Json url = take(object, "url");
  if (url.is_null()) return without_url(std::move(body));
  if (!is_row_path(url)) {
    throw InvalidRequest("url", fmt::format("url must be one of {}", fmt::join(row_paths(), ", ")),
                         "invalid_url");
  }
  return {url.get<std::string>(), std::move(body)};
}

// A body's fields tell its route. A lone prompt is for its model to continue, embed or classify, or with
// `chat` becomes a user's message.
RowRequest RowParser::without_url(Json body) const {
  if (defaults_.chat && body.contains("prompt") && !body.contains("messages")) {
    const Json prompt = take(body, "prompt");
    if (!prompt.is_string()) throw InvalidRequest("prompt", "with --chat, prompt must be one string");
    body["messages"].push_back({{"role", "user"}, {"content", prompt}});
  }
  if (body.contains("messages")) return {kChatPath, std::move(body)};
  if (has_any(body, {"token_ids"}) && !has_any(body, {"prompt", "input"}))
    return {kTokensPath, std::move(body)};
  const Task task = models_.task(body);
  if (task == Task::kGenerate && body.contains("prompt")) return {kCompletionsPath, std::move(body)};
  if (has_any(body, {"queries", "text_1", "data_1"})) return {"/v1/score", std::move(body)};
  if (has_any(body, {"documents"})) return {"/v1/rerank", std::move(body)};
  if (!has_any(body, {"input"})) {
    if (task == Task::kGenerate) return {kCompletionsPath, std::move(body)};
    Json prompt = take(body, "prompt");
    body["input"] = std::move(prompt);
  }
  return {task == Task::kClassify ? "/classify" : kEmbeddingsPath, std::move(body)};
}

RowRequest RowParser::parse(const Row& row, RowLabel& label) const {
  if (row.too_long()) {
    throw InvalidRequest(
        "", fmt::format("row {} is longer than the limit of {} MiB", row.number, kMaxRowBytes >> 20));
  }
  Json object = read_body(row, label);
  if (row.repeats_id) {
    throw InvalidRequest(
        "custom_id", fmt::format("row {} repeats the custom_id of an earlier row", row.number), kRepeatCode);
  }

  RowRequest request = unwrap(std::move(object));
  request.default_seed = seed_of_row(defaults_.seed, row.number);
  Json& body = request.body;
  // A line holds a whole answer, which is the same as the streamed one.
  if (body["stream"] == true) body.erase("stream_options");
  if (body["stream"].is_null() || body["stream"] == true) body.erase("stream");
  if (api::need_of(request.path) == serving::Need::kGenerate) {
    add_generation_defaults(defaults_, request);
    if (defaults_.system_prompt) add_system_prompt(*defaults_.system_prompt, request);
  } else {
    add_pooling_defaults(defaults_, request);
  }
  return request;
}

}  // namespace quire::batch
