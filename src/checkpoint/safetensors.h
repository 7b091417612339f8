#pragma once

#include <filesystem>

#include "checkpoint/stored_tensor.h"

namespace quire {

// Reads the file's header alone.
StoredTensors list_safetensors(const std::filesystem::path& path);

}  // namespace quire
