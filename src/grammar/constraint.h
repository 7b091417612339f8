// What a request demands of its output, before it is compiled.
#pragma once

#include <string>
#include <vector>

#include "grammar/cfg/expression.h"

namespace quire::grammar {

// A part that the user has written.
struct Source {
  enum class Notation {
    kSchema,
    kLooseSchema,  // An object's. What cannot be enforced of it is not, so it is never refused.
    kRegex,
    kGbnf,
    kLark,
  };

  Notation notation;
  std::string text;
  std::string field;  // To blame if it does not compile.
};

struct Constraint {
  Expression start;  // It has no Language, Chars or Embedded, and a Call stands for that one of the sources.
  std::vector<Source> sources;
  std::string field;  // To blame for the whole.
  std::string lead;   // The start of the text, which the prompt has already.

  Expression add(Source source) {
    sources.push_back(std::move(source));
    return expr::Call{static_cast<int>(sources.size()) - 1};
  }
};

}  // namespace quire::grammar
