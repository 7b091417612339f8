// The line that answers a row. docs/batch.md gives its format.
#pragma once

#include <cstdint>
#include <exception>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "batch/row.h"

namespace quire::batch {

inline constexpr std::string_view kLineStart = R"({"id":"batch_req_)";
inline constexpr const char* kRepeatCode = "duplicate_custom_id";

struct RowLabel {
  std::string id;  // Ties an output line to its row's number and text.
  std::string custom_id;
  std::optional<std::size_t> unterminated_bytes;  // The length of that text, if it may be cut short.
  Json columns;  // What else the row holds, for its reader. Null or empty if nothing.
};

// The part of a row's id that stands for its text.
std::uint64_t digest_of(std::string_view text);

// The row's number stands in for the custom_id until the row's own has been read.
RowLabel label_of(const Row& row);

// Whether an error comes from the machine's state and not from the row. It gets no line, so that a later run
// answers the row.
bool is_transient(const std::exception& error);

// `body` is the API's response, or with a status other than 200 its {"error": {...}}.
Json output_line(const RowLabel& label, int status, Json body, const Json& settings);

// What resuming needs to know of an output line.
struct WrittenLine {
  std::int64_t row_number = 0;
  std::uint64_t text_digest = 0;
  bool failed = false;
  bool repeats_id = false;
  std::optional<std::size_t> unterminated_bytes;
  std::string settings = "{}";  // As JSON.
};

// Nothing unless the text is a whole line, as any release has written it.
std::optional<WrittenLine> read_output_line(std::string_view text);

}  // namespace quire::batch
