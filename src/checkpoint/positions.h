// How a model's attention knows positions: by RoPE or ALiBi, and perhaps within a window.
#pragma once

#include "base/field.h"
#include "checkpoint/model_config.h"

namespace quire {

// Sets the frequencies and the magnitude, and lengthens the context as the scaling does. Only a config with
// interleaved_rope may turn just a part of each head.
void read_rope(const Field& file, ModelConfig& config);

void use_alibi(ModelConfig& config);

// `window` is 0 if there is none. It applies where layer_types says, or else after the first `full_layers`.
void read_windows(const Field& file, int window, int full_layers, ModelConfig& config);

}  // namespace quire
