// A GGUF file's settings in transformers' terms, so that the families read them as they do any others.
#pragma once

#include "model_files/gguf_file.h"

namespace quire {

// Refuses another architecture, and any of its keys that would have no effect.
Json gguf_config(const GgufFile& file);

Json gguf_generation_config(const GgufFile& file);

}  // namespace quire
