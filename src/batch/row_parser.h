// What a row of a batch job asks for. docs/batch.md gives the formats.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/json.h"
#include "batch/options.h"
#include "batch/output_line.h"
#include "batch/row.h"
#include "quire/engine.h"

namespace quire::batch {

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
  // What a row's meaning depends on.
  struct Models {
    // The default max_tokens of a plain prompt, from a line or a table.
    std::function<int(const std::string& prompt)> plain_max_tokens;
    // Of the model that a body names, or else of the first.
    std::function<Task(const Json& body)> task = [](const Json&) { return Task::kGenerate; };
  };

  RowParser(RowDefaults defaults, InputFormat format, Models models)
      : defaults_(std::move(defaults)), format_(format), models_(std::move(models)) {}

  // Throws InvalidRequest for a bad row or a repeated id. Even then, `label` has the row's own
  // custom_id and its other columns.
  RowRequest parse(const Row& row, RowLabel& label) const;

 private:
  Json read_body(const Row& row, RowLabel& label) const;
  RowRequest unwrap(Json object) const;
  RowRequest without_url(Json body) const;

  RowDefaults defaults_;
  InputFormat format_;
  Models models_;
};

}  // namespace quire::batch
