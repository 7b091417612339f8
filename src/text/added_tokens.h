#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/marked_text.h"

namespace quire {

// Ids must lie below this. The largest published vocabularies have about 260,000 tokens.
inline constexpr Token kMaxTokenizerIds = 1 << 22;

// A token that is matched in the text before pre-tokenization and BPE.
struct AddedToken {
  std::string content;
  std::optional<Token> id;
  bool special = true;
  bool normalized = false;   // Matched in the normalized text, and not in the original.
  bool single_word = false;  // Not next to a letter, a digit or an underscore.
  bool lstrip = false;       // Strips the white space before it.
  bool rstrip = false;       // Strips the white space after it.
};

// For each id, whether it is a control token, which gives a chat its structure. It may be shorter than the
// vocabulary.
using ControlTokens = std::vector<bool>;

// Keeps control tokens out of the quoted bytes of one text. The default forbids nothing.
struct Quoting {
  bool is_control(Token id) const { return control && id < std::ssize(*control) && (*control)[id]; }

  // `spelling` is a part of the text.
  bool forbids(Token id, std::string_view spelling) const;

  const MarkedText* text = nullptr;
  const ControlTokens* control = nullptr;
};

// Finds added tokens, leftmost first and then longest.
class AddedTokenFinder {
 public:
  AddedTokenFinder() = default;

  // Each token must have an id.
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // Appends to `ids` the added tokens in `text`, and calls `encode_gap` in turn for what lies between.
  void encode(std::string_view text, const Quoting& quoting, std::vector<Token>& ids,
              const std::function<void(std::string_view gap)>& encode_gap) const;

  // Whether `text` spells one of these tokens that is a control token.
  bool finds_control(std::string_view text, const Quoting& quoting) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text, const Quoting& quoting) const;

  std::vector<AddedToken> tokens_;  // Sorted by content.
  std::bitset<256> first_bytes_;
};

}  // namespace quire
