#pragma once

#include "model/spec.h"

namespace quire {

// How open_gguf_weights() presents a model that its family has described, whatever layout that gave it.
TensorLayout gguf_layout(const ModelSpec& model, std::string_view architecture);

}  // namespace quire
