#pragma once

#include <filesystem>

#include "model/spec.h"

namespace quire {

// From the params.json of a folder as checkpoint/meta.h describes it.
ModelSpec read_meta_config(const std::filesystem::path& folder);

}  // namespace quire
