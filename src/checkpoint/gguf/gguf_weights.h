#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/weights.h"

namespace quire {

// Under the names in tensor_names.h, though messages and unread() use the file's. Fails at once if a tensor
// has a type that Quire does not read, or does not fit its place in the file.
std::unique_ptr<Weights> open_gguf_weights(const std::filesystem::path& path);

}  // namespace quire
