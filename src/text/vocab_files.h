// Vocabularies that come without a tokenizer.json.
#pragma once

#include <filesystem>

#include "text/tokenizer_file.h"

namespace quire {

// A byte-level BPE's vocab.json and merges.txt.
ModelTables read_vocab_files(const std::filesystem::path& folder);

// WordPiece's vocab.txt: a token on each line, whose id is the line's number from 0.
ModelTables read_vocab_txt(const std::filesystem::path& file);

}  // namespace quire
