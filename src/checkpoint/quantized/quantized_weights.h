#pragma once

#include "checkpoint/quantized/quantization_config.h"
#include "checkpoint/tensor_table.h"

namespace quire {

// The table's tensors under the names of the plain model's, if `folder` says that they are quantized. Or else
// the table.
std::unique_ptr<Weights> with_quantization(std::unique_ptr<TensorTable> table,
                                           const std::filesystem::path& folder);

}  // namespace quire
