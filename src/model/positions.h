// How a model's attention knows positions: by RoPE or ALiBi, and perhaps within a window.
#pragma once

#include "base/field.h"
#include "model/spec.h"

namespace quire {

// Gives every layer the one RoPE of config.json, and lengthens the context as the scaling does. Only a model
// with interleaved_rope may rotate just a part of each head.
void read_rope(const Field& file, ModelSpec& model);

void use_alibi(ModelSpec& model);

// `window` is 0 if there is none. It applies where layer_types says, or else after the first `full_layers`.
void read_windows(const Field& file, int window, int full_layers, ModelSpec& model);

}  // namespace quire
