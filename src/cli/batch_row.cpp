#include "cli/batch_row.h"

#include "base/json.h"

namespace quire::cli {
namespace {

using api::Json;

constexpr std::size_t kIdDigestBytes = 8;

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

// Takes the request out of OpenAI's {"method", "url", "body"}, if it is in one.
RowRequest unwrap(Json object) {
  if (!object.contains("body") && !object.contains("url") && !object.contains("method")) {
    return {path_for(object), std::move(object)};
  }
  if (const Json method = take(object, "method"); !method.is_null() && method != "POST") {
    throw InvalidRequest("method", "method must be POST");
  }
  Json body = take(object, "body");
  if (!body.is_object()) throw InvalidRequest("body", "body must be an object");
  const Json url = take(object, "url");
  if (url.is_null()) return {path_for(body), std::move(body)};
  if (url != kChatPath && url != kCompletionsPath && url != kResponsesPath) {
    throw InvalidRequest("url",
                         fmt::format("url must be {}, {} or {}", kChatPath, kCompletionsPath, kResponsesPath),
                         "invalid_url");
  }
  return {url.get<std::string>(), std::move(body)};
}

}  // namespace

RowLabel label_of(const Row& row) {
  const Digest digest = Sha256().add(row.text).finish();
  return {.id = fmt::format("batch_req_{}_{}", row.number, to_hex(std::span(digest).first(kIdDigestBytes))),
          .custom_id = std::to_string(row.number)};
}

RowParser::RowParser(Options options, InputFormat format, TextReader read_text)
    : options_(std::move(options)), format_(format), read_text_(std::move(read_text)) {}

RowRequest RowParser::parse(const Row& row, std::string& custom_id) {
  if (row.too_long()) {
    throw InvalidRequest(
        "", fmt::format("row {} is longer than the limit of {} MiB", row.number, kMaxRowBytes >> 20));
  }
  Json object = format_ == InputFormat::kText ? read_text_(row.text) : read_object(row, custom_id);
  if (format_ == InputFormat::kJsonl && !seen_ids_.insert(Sha256().add(custom_id).finish()).second) {
    throw InvalidRequest("custom_id",
                         fmt::format("row {} repeats the custom_id of an earlier row", row.number),
                         "duplicate_custom_id");
  }

  RowRequest request = unwrap(std::move(object));
  Json& body = request.body;
  // A line holds a whole answer, which is the same as the streamed one.
  if (body["stream"] == true) body.erase("stream_options");
  if (body["stream"].is_null() || body["stream"] == true) body.erase("stream");
  if (body["seed"].is_null()) {
    // The sum is unsigned so that it may wrap.
    body["seed"] =
        static_cast<std::int64_t>(static_cast<std::uint64_t>(options_.seed.value_or(0)) + row.number);
  }
  fill_sampling(body, options_);
  return request;
}

Json output_line(const RowLabel& label, int status, Json body) {
  Json error;
  if (status != 200) {
    const Json& cause = body.at("error");
    const Json code = cause.value("code", Json());
    error = {{"code", code.is_string() ? code : cause.at("type")}, {"message", cause.at("message")}};
  }
  return {{"id", label.id},
          {"custom_id", label.custom_id},
          {"response", {{"status_code", status}, {"request_id", label.id}, {"body", std::move(body)}}},
          {"error", std::move(error)}};
}

}  // namespace quire::cli
