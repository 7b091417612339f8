// What a request demands of its output, before it is compiled.
#pragma once

#include <string>
#include <vector>

#include "base/field.h"
#include "grammar/cfg/expression.h"
#include "grammar/json/object_syntax.h"

namespace quire::grammar {

// Of a request's schemas, regexes, grammars and choices together.
inline constexpr std::size_t kMaxSourceBytes = 4 << 20;

// A part that is compiled by itself, mostly one that the user has written.
struct Source {
  enum class Notation {
    kOpenSchema,    // As the standard reads it.
    kSchema,        // Where it lists properties, no others are generated unless it mentions them.
    kObjectSchema,  // The same, and only its objects count, as for a tool's arguments.
    kLooseSchema,   // The same, but what cannot be enforced is not, so it is never refused.
    kRegex,
    kGbnf,
    kLark,
    kExpression,  // No text, but a part of Quire's own that several places call.
  };

  Notation notation;
  std::string text;
  std::string field;      // To blame if it does not compile.
  ObjectWriting writing;  // Only where just a schema's objects count.
  Expression expression;  // Of a kExpression. It is like Constraint::start.
};

struct Constraint {
  Expression start;  // It has no Chars, Language or Embedded, and a Call stands for that one of the sources.
  std::vector<Source> sources;
  std::string field;     // To blame for the whole.
  bool is_json = false;  // A text that is cut short is then worthless, so no stop string ends it.
  std::string lead;      // The start of the text, which the prompt has already.

  Expression add(Source source) {
    sources.push_back(std::move(source));
    return expr::Call{static_cast<int>(sources.size()) - 1};
  }

  Expression add_rule(Expression body) {
    return add({.notation = Source::Notation::kExpression, .field = field, .expression = std::move(body)});
  }

  // Equal for constraints that differ only in their fields.
  std::string key() const;
};

// These read what a caller has written. Only compiling finds what is wrong inside it.
Constraint any_object(const Field& cause);
Constraint json_schema(const Field& schema);
Constraint regex(const Field& pattern);
Constraint choice(const Field& strings);
Constraint gbnf_or_lark(const Field& text);

inline Source any_object_source(std::string field, ObjectWriting writing = {}) {
  return {Source::Notation::kObjectSchema, "{}", std::move(field), std::move(writing)};
}

}  // namespace quire::grammar
