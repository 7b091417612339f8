#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "batch/formats/line_reader.h"

namespace quire::batch {

// What a table's record asks for.
struct Cells {
  std::string prompt;
  std::string custom_id;                                    // Empty if it has none.
  std::string fault;                                        // Why the record cannot be answered, if so.
  std::vector<std::pair<std::string, std::string>> others;  // By the names of their columns, no two alike.
};

// One request of a batch job: a line that is not blank, or a table's record.
struct Row {
  std::int64_t number = 0;  // From 1.
  // The line, cut one byte past the limit. Of a record, its id and prompt in the table's order, with a tab
  // between.
  std::string text;
  std::optional<Cells> cells;
  bool may_be_cut = false;  // As in Line.
  bool repeats_id = false;

  bool too_long() const { return text.size() > kMaxRowBytes; }
};

}  // namespace quire::batch
