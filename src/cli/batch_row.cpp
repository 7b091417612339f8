#include "cli/batch_row.h"

#include <charconv>
#include <system_error>

#include "api/openai_request.h"
#include "base/json.h"
#include "base/sha256.h"

namespace quire::cli {
namespace {

using api::Json;

constexpr std::string_view kIdPrefix = "batch_req_";
constexpr const char* kRepeatCode = "duplicate_custom_id";
constexpr const char* kUnterminated = "unterminated_bytes";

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
    body["messages"].push_back(message("user", prompt.get<std::string>()));
  }
  return {path_for(body), std::move(body)};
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

std::string id_of(std::int64_t row_number, std::uint64_t text_digest) {
  return fmt::format("{}{}_{:016x}", kIdPrefix, row_number, text_digest);
}

// Returns whether id_of() has written it.
bool read_id(const std::string& id, WrittenLine& line) {
  if (!id.starts_with(kIdPrefix)) return false;
  const char* const end = id.data() + id.size();
  const char* const separator = std::from_chars(id.data() + kIdPrefix.size(), end, line.row_number).ptr;
  if (separator != end) std::from_chars(separator + 1, end, line.text_digest, 16);
  return line.row_number > 0 && id == id_of(line.row_number, line.text_digest);
}

}  // namespace

std::uint64_t digest_of(std::string_view text) {
  const Digest digest = Sha256().add(text).finish();
  std::uint64_t start = 0;
  for (std::size_t i = 0; i < sizeof start; ++i) start = start << 8 | digest[i];
  return start;
}

RowLabel label_of(const Row& row) {
  const bool is_named = row.cells && !row.cells->custom_id.empty();
  return {.id = id_of(row.number, digest_of(row.text)),
          .custom_id = is_named ? row.cells->custom_id : std::to_string(row.number),
          .unterminated_bytes = row.may_be_cut ? std::optional(row.text.size()) : std::nullopt};
}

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

RowParser::RowParser(Options options, InputFormat format, TextReader read_text)
    : seed_(options.seed.value_or(0)),
      options_(std::move(options)),
      format_(format),
      read_text_(std::move(read_text)) {
  options_.seed.reset();
}

Json RowParser::read_body(const Row& row, std::string& custom_id) const {
  if (format_ == InputFormat::kJsonl) return read_object(row, custom_id);
  if (!row.cells) return read_text_(row.text);
  if (!row.cells->fault.empty()) throw InvalidRequest("", row.cells->fault, "invalid_table_row");
  return read_text_(row.cells->prompt);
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

  RowRequest request = unwrap(std::move(object), options_.chat);
  request.default_seed = seed_of_row(seed_, row.number);
  Json& body = request.body;
  // A line holds a whole answer, which is the same as the streamed one.
  if (body["stream"] == true) body.erase("stream_options");
  if (body["stream"].is_null() || body["stream"] == true) body.erase("stream");
  if (request.path == kResponsesPath && options_.max_tokens &&
      !api::limits_length(Field(body, api::refuse_request))) {
    body["max_output_tokens"] = *options_.max_tokens;
  }
  fill_sampling(body, options_);
  return request;
}

const char* name_of(InputFormat format) {
  if (format == InputFormat::kTable) return "csv";
  return format == InputFormat::kText ? "text" : "jsonl";
}

Json settings_of(const api::Service& service, const Options& options, InputFormat format) {
  Json settings = service.settings();
  settings["input_format"] = name_of(format);
  if (options.chat) settings["chat"] = true;
  if (options.max_tokens) settings["max_tokens"] = *options.max_tokens;
  if (options.temperature) settings["temperature"] = *options.temperature;
  if (options.seed.value_or(0) != 0) settings["seed"] = *options.seed;
  // They decide which rows are refused. The default is left out, so that the model's folder may move.
  if (const Words& names = options.service.served_model_names; !names.empty()) {
    settings["served_model_name"] = fmt::to_string(fmt::join(names, " "));
  }
  return settings;
}

bool is_transient(const std::exception& error) {
  const int status = api::status_of(error);
  return status == 429 || status == 503 || dynamic_cast<const std::bad_alloc*>(&error) ||
         dynamic_cast<const std::system_error*>(&error);
}

Json output_line(const RowLabel& label, int status, Json body, const Json& settings) {
  Json error;
  if (status != 200) {
    const Json& cause = body.at("error");
    const Json code = cause.value("code", Json());
    error = {{"code", code.is_string() ? code : cause.at("type")}, {"message", cause.at("message")}};
  }
  Json line = {{"id", label.id},
               {"custom_id", label.custom_id},
               {"response", {{"status_code", status}, {"request_id", label.id}, {"body", std::move(body)}}},
               {"error", std::move(error)},
               {"settings", settings}};
  if (label.unterminated_bytes) line[kUnterminated] = *label.unterminated_bytes;
  return line;
}

std::optional<WrittenLine> read_output_line(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;  // The parser would stop there.
  try {
    // A request's limits do not hold for its answer. Nothing here recurses, however deep the line is.
    const auto line = nlohmann::json::parse(text);
    WrittenLine written;
    if (!read_id(line.at("id").get_ref<const std::string&>(), written)) return std::nullopt;
    const nlohmann::json& response = line.at("response");
    written.failed = response.at("status_code") != 200;
    written.repeats_id = written.failed && line.at("error").at("code") == kRepeatCode;
    written.fingerprint = response.at("body").value("system_fingerprint", "unknown");
    if (line.contains(kUnterminated)) written.unterminated_bytes = line[kUnterminated].get<std::size_t>();
    if (const auto settings = line.find("settings"); settings != line.end()) {
      if (!settings->is_object() || !std::ranges::all_of(*settings, &nlohmann::json::is_primitive)) {
        return std::nullopt;
      }
      written.settings = settings->dump();
    }
    return written;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace quire::cli
