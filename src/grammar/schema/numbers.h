// Sets of JSON numbers, and which texts can still become one of them. All arithmetic is exact and decimal.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "grammar/budget.h"

namespace quire::grammar {

// What one keyword says of a number.
struct NumberKeyword {
  enum Kind { kMinimum, kExclusiveMinimum, kMaximum, kExclusiveMaximum, kMultipleOf, kInteger, kOneOf };

  Kind kind;
  std::vector<Json> values;  // One number, but none for kInteger and any number of them for kOneOf.

  bool holds_for(const Json& number) const;
};

// It starts as all numbers.
class NumberSet {
 public:
  // Keeps the numbers for which the keyword is `holds`. Throws a Refusal if that cannot be represented.
  void keep(const NumberKeyword& keyword, bool holds, Budget& budget);

  // Whether no text is accepted. With is_exact(), no number is in the set.
  bool is_empty() const;

  // False if it has had to leave out numbers that obey its keywords.
  bool is_exact() const;

  // At most the number of members that differ as doubles, and at most `most`.
  int count(int most, Budget& budget) const;

  // True only if they have no number in common.
  bool is_apart_from(const NumberSet& other, Budget& budget) const;

  struct Verdict {
    bool is_prefix =
        false;  // Of an accepted text, or one itself. A text that is no prefix has no extension that is.
    bool is_accepted = false;
    int steps = 5;  // Of a Budget, that it took to find.
  };

  // Of any bytes, so it also checks JSON's syntax. It is called for each number token of a vocabulary.
  Verdict check(std::string_view bytes) const;

  struct Rules;

 private:
  const Rules& rules() const;

  std::shared_ptr<const Rules> rules_;  // Null for all numbers.
};

}  // namespace quire::grammar
