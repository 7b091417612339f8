#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/field.h"
#include "text/frame.h"

// The steps of a tokenizer.json around its model. Each parse_ function takes the step's JSON, which may
// be null or a Sequence, and refuses a type that it does not know.

namespace quire {

using Rewrite = std::function<std::string(std::string)>;

// `lowercases_first` puts a Lowercase step before the others, unless they have one.
Rewrite parse_normalizer(const Field& step, bool lowercases_first);

struct Piece {
  std::string_view text;  // Never empty.
  bool is_first;          // It starts where the whole text does.
};

// Cuts a piece into the words that the model encodes one by one.
using EmitPiece = std::function<void(Piece)>;
using PreTokenizer = std::function<void(Piece, const EmitPiece&)>;

PreTokenizer parse_pre_tokenizer(const Field& step);

Frame parse_post_processor(const Field& step);

struct Decoder {
  Rewrite rewrite;  // From a token's name to its bytes.
  bool is_byte_level = false;
  bool strips_space = false;  // From the start of a whole text.
};

Decoder parse_decoder(const Field& step);

}  // namespace quire
