#include "batch/row_parser.h"

#include "api/common_fields.h"
#include "batch/output_line.h"
#include "serving/errors.h"

namespace quire::batch {
namespace {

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

// With `chat`, a body's prompt becomes a user's message.
RowRequest without_url(Json body, bool chat) {
  if (chat && body.contains("prompt") && !body.contains("messages")) {
    const Json prompt = take(body, "prompt");
    if (!prompt.is_string()) throw InvalidRequest("prompt", "with --chat, prompt must be one string");
    body["messages"].push_back({{"role", "user"}, {"content", prompt}});
  }
  const char* path = body.contains("messages") ? kChatPath : kCompletionsPath;
  return {path, std::move(body)};
}

// Takes the request out of OpenAI's {"method", "url", "body"}, if it is in one.
RowRequest unwrap(Json object, bool chat) {
  if (!object.contains("body") && !object.contains("url") && !object.contains("method")) {
    return without_url(std::move(object), chat);
  }
  if (const Json method = take(object, "method"); !method.is_null() && method != "POST") {
    throw InvalidRequest("method", "method must be POST");
  }
  Json body = take(object, "body");
  if (!body.is_object()) throw InvalidRequest("body", "body must be an object");
  const Json url = take(object, "url");
  if (url.is_null()) return without_url(std::move(body), chat);
  if (url != kChatPath && url != kCompletionsPath && url != kResponsesPath) {
    throw InvalidRequest("url",
                         fmt::format("url must be {}, {} or {}", kChatPath, kCompletionsPath, kResponsesPath),
                         "invalid_url");
  }
  return {url.get<std::string>(), std::move(body)};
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

Json RowParser::read_body(const Row& row, std::string& custom_id) const {
  if (format_ == InputFormat::kJsonl) return read_object(row, custom_id);
  if (row.cells && !row.cells->fault.empty()) throw InvalidRequest("", row.cells->fault, "invalid_table_row");
  const std::string& prompt = row.cells ? row.cells->prompt : row.text;
  return {{"prompt", prompt},
          {"max_tokens", defaults_.max_tokens ? *defaults_.max_tokens : plain_max_tokens_(prompt)}};
}

RowRequest RowParser::parse(const Row& row, std::string& custom_id) const {
  if (row.too_long()) {
    throw InvalidRequest(
        "", fmt::format("row {} is longer than the limit of {} MiB", row.number, kMaxRowBytes >> 20));
  }
  Json object = read_body(row, custom_id);
  if (row.repeats_id) {
    throw InvalidRequest(
        "custom_id", fmt::format("row {} repeats the custom_id of an earlier row", row.number), kRepeatCode);
  }

  RowRequest request = unwrap(std::move(object), defaults_.chat);
  request.default_seed = seed_of_row(defaults_.seed, row.number);
  Json& body = request.body;
  // A line holds a whole answer, which is the same as the streamed one.
  if (body["stream"] == true) body.erase("stream_options");
  if (body["stream"].is_null() || body["stream"] == true) body.erase("stream");
  if (defaults_.max_tokens && !api::limits_length(Field(body, serving::refuse_request))) {
    body[request.path == kResponsesPath ? "max_output_tokens" : "max_tokens"] = *defaults_.max_tokens;
  }
  if (defaults_.temperature && body["temperature"].is_null()) body["temperature"] = *defaults_.temperature;
  return request;
}

}  // namespace quire::batch
