// A JSON schema of any draft as a Boolean formula, in which each keyword has one spelling and references are
// resolved. A term about one JSON type holds for every value of another.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/json.h"
#include "grammar/regex/dfa.h"
#include "grammar/schema/numbers.h"

namespace quire::grammar {

// An index into Formula::terms. Terms may refer to each other in cycles, but only through an item or a
// member.
using TermId = int;

inline constexpr TermId kTrue = 0;   // All{}.
inline constexpr TermId kFalse = 1;  // Any{}.

namespace term {

struct All {
  std::vector<TermId> terms;
};
struct Any {
  std::vector<TermId> terms;
};
struct ExactlyOne {
  std::vector<TermId> terms;
};
struct Not {
  TermId term;
};

// The value is of one of these kinds.
struct Kinds {
  enum : unsigned { kNull = 1, kFalse = 2, kTrue = 4, kNumber = 8, kString = 16, kArray = 32, kObject = 64 };
  unsigned kinds;
};

using Number = NumberKeyword;

struct Text {
  DfaPtr language;
};

// Of a string's code points, an array's items or an object's members.
struct Size {
  unsigned kind;  // One of Kinds'.
  int least;
  int most;  // INT_MAX for any.
};

// The item at `index`, if there is one.
struct Item {
  int index;
  TermId value;
};

// Every item from `first` on. So `contains` is the Not of this.
struct Items {
  int first;
  TermId value;
};

struct UniqueItems {};

// Each of these members, if it is there. The names differ.
struct Members {
  std::vector<std::pair<std::string, TermId>> members;
  bool is_ordered;  // They come from `properties`, in whose order they are generated.
};

struct Required {
  std::vector<std::string> names;
};

// Every member whose name is in the language.
struct MembersMatching {
  DfaPtr names;
  TermId value;
};

// Every member's name, as a string.
struct Names {
  TermId name;
};

}  // namespace term

using Term = std::variant<term::All, term::Any, term::ExactlyOne, term::Not, term::Kinds, term::Number,
                          term::Text, term::Size, term::Item, term::Items, term::UniqueItems, term::Members,
                          term::Required, term::MembersMatching, term::Names>;

struct Formula {
  std::vector<Term> terms;
  std::vector<std::string> places;  // For each term, the JSON pointer of its keyword.
  TermId root = kTrue;
};

// What becomes of a keyword that is broken or cannot be enforced.
enum class Unenforceable { kRefuse, kIgnore };

// A Refusal names the keyword's place.
Formula read_schema(const Json& schema, Unenforceable unenforceable, Budget& budget);

// The slow, obvious reading of a formula.
bool satisfies(const Json& value, const Formula& formula, TermId term, Budget& budget);

// As JSON Schema compares values, with numbers as doubles unless both are integers.
bool are_equal(const Json& a, const Json& b);

}  // namespace quire::grammar
