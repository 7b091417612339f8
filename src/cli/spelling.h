// The ways to write a flag that vLLM allows and CLI11 does not: --max_model_len, -tp, --disable-X for
// --no-enable-X, --json-option.field VALUE, and a list of words after one flag.
#pragma once

#include "cli/options.h"

namespace quire::cli {

// The words that follow the first value of a list's flag.
struct FurtherWords {
  const Option* option;
  Words words;
};

struct Respelled {
  Words arguments;                    // Each flag has its own name, and one value at most.
  std::vector<FurtherWords> further;  // One for each time that a list's flag stands, in order.
};

// Whether a word names a file or a folder.
bool is_path(const std::string& word);

// Values, and whatever it does not know, stay as they are.
Respelled respell(const Words& arguments, const std::vector<Option>& options);

}  // namespace quire::cli
