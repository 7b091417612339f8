// Tells a table from plain prompts, where the file's name does not.
#pragma once

#include <deque>
#include <string>

#include "batch/formats/line_reader.h"

namespace quire::batch {

// Whether a file that starts with this line is a table, whatever follows.
bool is_plain_header(const std::string& line);

// Whether the first lines of a file are a table's, with or without a column of prompts. Fails if they could
// as well be prompts. The name is for the message.
bool starts_like_table(const std::deque<Line>& lines, const std::string& name);

}  // namespace quire::batch
