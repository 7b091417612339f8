// The tokenizer in a GGUF file, in the terms of a tokenizer.json.
#pragma once

#include <string>

#include "model_files/gguf_file.h"
#include "text/tokenizer_file.h"

namespace quire {

bool has_gguf_tokenizer(const GgufFile& file);

// As parse_tokenizer_file does. There is no post-processor: the tokenizer's config says what frames a prompt.
ModelTables read_gguf_tokenizer(const GgufFile& file, Json& settings);

// A digest of all that that reads.
std::string gguf_tokenizer_digest(const GgufFile& file);

}  // namespace quire
