// What a row of a batch job asks for, and the line that answers it. docs/batch.md gives both formats.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cli/prompt.h"
#include "cli/row_reader.h"

namespace quire::cli {

struct RowLabel {
  std::string id;  // Ties an output line to its row's number and text.
  std::string custom_id;
};

struct RowRequest {
  std::string path;
  api::Json body;
};

// The part of a row's id that stands for its text.
std::uint64_t digest_of(const Row& row);

// The row's number stands in for the custom_id until the row's own has been read.
RowLabel label_of(const Row& row);

// Of a JSON row: its own, or its number. Nothing if the row is too bad to tell.
std::optional<std::string> custom_id_of(const Row& row);

class RowParser {
 public:
  // Makes the body for a row of plain text.
  using TextReader = std::function<api::Json(const std::string& prompt)>;

  RowParser(Options options, InputFormat format, TextReader read_text);

  // Throws InvalidRequest for a bad row or a repeated id. Even then, `custom_id` has become the row's own
  // if it has one.
  RowRequest parse(const Row& row, std::string& custom_id) const;

 private:
  Options options_;
  InputFormat format_;
  TextReader read_text_;
};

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
  std::optional<std::string> settings;  // As JSON. Early releases wrote none.
  std::string fingerprint;              // The body's own, or "unknown".
};

// Nothing unless the text is a whole line, as any release has written it.
std::optional<WrittenLine> read_output_line(std::string_view text);

}  // namespace quire::cli
