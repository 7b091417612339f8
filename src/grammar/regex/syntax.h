// The syntax tree of a regex.
#pragma once

#include <climits>
#include <string_view>
#include <vector>

#include "grammar/regex/regex.h"

namespace quire::grammar::regex {

inline constexpr int kUnbounded = INT_MAX;

// Groups and repeats may each nest this deep, which fits a stack of 512 KiB under ASan.
inline constexpr int kMaxNesting = 32;

struct Node {
  enum class Kind {
    kChars,
    kSequence,
    kChoice,
    kRepeat,
    kAhead,  // The child of a look-ahead is a sequence.
    kNotAhead,
    kTextStart,
    kTextEnd,
    kLineStart,
    kLineEnd,
    kWordBoundary,
    kNotWordBoundary,
  };

  Kind kind = Kind::kSequence;
  std::vector<int> children;
  int set = 0;  // Of kChars.
  int min = 0;  // Of kRepeat.
  int max = 0;
  int nested_repeats = 0;
  bool is_optional = false;  // It matches the empty text wherever it stands.
  int optional_from = 0;     // The children of a sequence are all optional from this one on.
};

struct Syntax {
  static constexpr int kNoSet = -1;

  std::vector<Node> nodes;
  std::vector<CharSet> sets;
  int root = 0;  // A sequence that matches a prefix of exactly the texts of the language.

  // The sets that assertions look at, if the pattern has any.
  int word_set = kNoSet;
  int newline_set = kNoSet;
};

Syntax parse(std::string_view pattern, Match match, Budget& budget);

}  // namespace quire::grammar::regex
