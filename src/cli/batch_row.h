// What a row of a batch job asks for, and the line that answers it. docs/batch.md gives both formats.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cli/prompt.h"
#include "cli/row.h"

namespace quire::cli {

struct RowLabel {
  std::string id;  // Ties an output line to its row's number and text.
  std::string custom_id;
  std::optional<std::size_t> unterminated_bytes;  // The length of that text, if it may be cut short.
};

struct RowRequest {
  std::string path;
  api::Json body;
  std::optional<std::uint64_t> default_seed;  // As in Request.
};

// The part of a row's id that stands for its text.
std::uint64_t digest_of(std::string_view text);

// The row's number stands in for the custom_id until the row's own has been read.
RowLabel label_of(const Row& row);

// Of a JSON row or a record: its own, or its number. Nothing if the row is too bad to tell.
std::optional<std::string> custom_id_of(const Row& row);

class RowParser {
 public:
  // Makes the body for a plain prompt, of a line or a table.
  using TextReader = std::function<api::Json(const std::string& prompt)>;

  RowParser(Options options, InputFormat format, TextReader read_text);

  // Throws InvalidRequest for a bad row or a repeated id. Even then, `custom_id` has become the row's own
  // if it has one.
  RowRequest parse(const Row& row, std::string& custom_id) const;

 private:
  api::Json read_body(const Row& row, std::string& custom_id) const;

  std::int64_t seed_;
  Options options_;  // Without the seed, which no row gets as it is.
  InputFormat format_;
  TextReader read_text_;
};

// As in --input-format.
const char* name_of(InputFormat format);

// All that decides an answer besides its row, as a flat object.
api::Json settings_of(const api::Service& service, const Options& options, InputFormat format);

// Whether an error comes from the machine's state and not from the row, which a later run may thus answer.
bool is_transient(const std::exception& error);

inline constexpr std::string_view kLineStart = R"({"id":"batch_req_)";

// `body` is the API's response, or with a status other than 200 its {"error": {...}}.
api::Json output_line(const RowLabel& label, int status, api::Json body, const api::Json& settings);

// What resuming needs to know of an output line.
struct WrittenLine {
  std::int64_t row_number = 0;
  std::uint64_t text_digest = 0;
  bool failed = false;
  bool repeats_id = false;
  std::optional<std::size_t> unterminated_bytes;
  std::optional<std::string> settings;  // As JSON. Early releases wrote none.
  std::string fingerprint;              // The body's own, or "unknown".
};

// Nothing unless the text is a whole line, as any release has written it.
std::optional<WrittenLine> read_output_line(std::string_view text);

}  // namespace quire::cli
