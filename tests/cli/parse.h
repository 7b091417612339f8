#pragma once

#include <sstream>

#include "cli/commands.h"

namespace quire::cli {

// Spaces part the arguments, and nothing quotes them.
inline Options parse(const std::string& line) {
  Words arguments;
  std::istringstream stream(line);
  for (std::string word; stream >> word;) arguments.push_back(word);
  return parse_command_line(arguments).value().options;
}

}  // namespace quire::cli
