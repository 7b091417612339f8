// What a row of a batch job asks for. docs/batch.md gives the formats.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/json.h"
#include "batch/options.h"
#include "batch/row.h"

namespace quire::batch {

inline constexpr const char* kCompletionsPath = "/v1/completions";
inline constexpr const char* kChatPath = "/v1/chat/completions";
inline constexpr const char* kResponsesPath = "/v1/responses";

struct RowRequest {
  std::string path;
  Json body;
  std::optional<std::uint64_t> default_seed;  // As in Request.
};

// Of a JSON row or a record: its own, or its number. Nothing if the row is too bad to tell.
std::optional<std::string> custom_id_of(const Row& row);

// A row of any format becomes a body for api/, since its line holds that API's reply.
class RowParser {
 public:
  // The default max_tokens of a plain prompt, from a line or a table.
  using PlainMaxTokens = std::function<int(const std::string& prompt)>;

  RowParser(const RowDefaults& defaults, InputFormat format, PlainMaxTokens plain_max_tokens)
      : defaults_(defaults), format_(format), plain_max_tokens_(std::move(plain_max_tokens)) {}

  // Throws InvalidRequest for a bad row or a repeated id. Even then, `custom_id` has become the row's own
  // if it has one.
  RowRequest parse(const Row& row, std::string& custom_id) const;

 private:
  Json read_body(const Row& row, std::string& custom_id) const;

  RowDefaults defaults_;
  InputFormat format_;
  PlainMaxTokens plain_max_tokens_;
};

}  // namespace quire::batch
