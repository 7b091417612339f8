// What to say about a command or a flag that Quire does not have.
#pragma once

#include <string>
#include <string_view>

#include "cli/options.h"

namespace quire::cli {

// The first of those that are fewest edits away. There must be one.
std::string nearest(std::string_view word, const Words& candidates);

// Fails unless the word names a command.
const CommandInfo& find_command(const std::string& word);

// `flag` is as the user wrote it, without its value. `option` is another command's that it names, or null.
[[noreturn]] void refuse_flag(const std::string& flag, const Option* option, const CommandInfo& command,
                              const std::vector<Option>& options);

}  // namespace quire::cli
