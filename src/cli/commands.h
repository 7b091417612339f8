// The program's steps. Each fails with an exception, which main() prints as one line.
#pragma once

#include <optional>

#include "cli/options.h"

namespace quire::cli {

struct Invocation {
  Command command = Command::kServe;
  Options options;
};

// The arguments are those after the program's name. Nothing if the command line asked for the help or the
// version, which has then been printed.
std::optional<Invocation> parse_command_line(const Words& arguments);

void generate(const Options& options);
void chat(const Options& options);
void bench(const Options& options);

}  // namespace quire::cli
