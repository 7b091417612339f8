// The texts of --help.
#pragma once

#include <string>

#include "cli/options.h"

namespace quire::cli {

std::string program_help();
std::string command_help(const CommandInfo& command, const std::vector<Option>& options);

}  // namespace quire::cli
