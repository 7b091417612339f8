#include "batch/output_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <system_error>

#include "api/errors.h"
#include "base/sha256.h"

namespace quire::batch {
namespace {

constexpr std::string_view kIdPrefix = "batch_req_";
constexpr const char* kUnterminated = "unterminated_bytes";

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
  if (!label.columns.empty()) line["columns"] = label.columns;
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
    written.failed = line.at("response").at("status_code") != 200;
    written.repeats_id = written.failed && line.at("error").at("code") == kRepeatCode;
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

}  // namespace quire::batch
