#pragma once

#include <filesystem>

#include "checkpoint/stored_tensor.h"

namespace quire {

// The tensors of a dictionary that torch.save wrote. Its other entries are left out.
StoredTensors list_torch_tensors(const std::filesystem::path& path);

}  // namespace quire
