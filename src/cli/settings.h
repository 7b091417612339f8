// From what the flags and the config file say to Options, with a model's own options kept apart from the
// rest.
#pragma once

#include "cli/options.h"

namespace quire::cli {

inline constexpr std::size_t kMaxModels = 32;

// An option as it was given.
struct Setting {
  std::string key;
  std::string where;  // For messages: the flag, or the file and the key.
  Words words;
};
using Settings = std::vector<Setting>;

// One file may serve several commands. The flags override it.
Options read_options(const std::optional<std::filesystem::path>& config_file, const Settings& flags = {});

}  // namespace quire::cli
