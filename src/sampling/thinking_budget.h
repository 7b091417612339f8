// Ends a model's reasoning after a number of tokens, by forcing the closing tag in place of sampled tokens.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace quire {

struct ThinkingBudget {
  struct Tag {
    std::string text;              // Unless it is the opener, its first byte is nowhere else in it.
    std::optional<Token> special;  // If the tag is a special token, no other spelling counts.
  };

  Tag opener, closer;
  std::optional<Tag> call_opener;  // It ends the reasoning too, so that no closer is forced into a tool call.
  std::vector<Token> closing;      // For each byte of the closer, the token to force next.
  std::function<std::string_view(Token)> text_of;  // Empty for a special token that is no marker.
  int tokens = 0;                                  // Between the tags.
  bool opened = false;                             // By the prompt.
};

// Follows one choice's output. It depends on the tokens alone, so a copy may look ahead through draft tokens.
class ThinkingMeter {
 public:
  // `budget` outlives this, or is null for none.
  explicit ThinkingMeter(const ThinkingBudget* budget);

  void observe(Token token);

  // The token that must come next, if the budget is spent.
  std::optional<Token> forced() const;

 private:
  // Only white space may come before the opener.
  enum class Stage { kStart, kReasoning, kAnswer };

  const ThinkingBudget::Tag& awaited() const;
  void pass_tag();
  bool ends_call_opener(Token token);

  const ThinkingBudget* budget_;
  Stage stage_ = Stage::kAnswer;
  int spent_tokens_ = 0;
  int matched_bytes_ = 0;  // Of the awaited tag.
  int call_opener_bytes_ = 0;
};

}  // namespace quire
