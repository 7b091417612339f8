// A byte-level BPE that comes as vocab.json and merges.txt, in the terms of a tokenizer.json.
#pragma once

#include <filesystem>

#include "base/json.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_file.h"

namespace quire {

BpeTables read_vocab_files(const std::filesystem::path& folder);

// Those files do not say how a text is split into words: the class in transformers does. Returns that class's
// normalizer, pre_tokenizer and decoder, and fails for a class that is not known to be such a BPE.
Json steps_of_class(const TokenizerConfig& config);

}  // namespace quire
