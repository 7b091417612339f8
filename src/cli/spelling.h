// The ways to write a flag that vLLM allows and CLI11 does not: --max_model_len, -tp, --disable-X for
// --no-enable-X, --json-option.field VALUE, and a list of words after one flag. Also llama.cpp's flags.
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
  Words notes;                        // As in Options.
};

struct SpelledOption {
  const Option* option = nullptr;  // Null if there is none.
  bool is_opposite = false;        // The spelling turns that switch off.
};
SpelledOption find_spelled(const std::vector<Option>& options, std::string flag);

// Whether a word names a file or a folder.
bool is_path(const std::string& word);

// Values stay as they are. Fails at a flag that the command does not have.
Respelled respell(const Words& arguments, const CommandInfo& command, const std::vector<Option>& options);

}  // namespace quire::cli
