#pragma once

#include <filesystem>
#include <optional>

#include "base/field.h"

namespace quire::server {

// The folder that `field` names, absolutely or from `root`, which is canonical. Refuses it unless it
// is below the root, as well as all that its links lead to. A refusal tells nothing of what is outside.
std::filesystem::path folder_below(const std::optional<std::filesystem::path>& root, const Field& field);

}  // namespace quire::server
