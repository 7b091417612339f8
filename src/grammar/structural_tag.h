// Output constraints as XGrammar's structural tags, which are JSON and can be put together as such.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/field.h"
#include "base/token.h"

namespace quire {

// XGrammar's time to compile grows with the square of a grammar's rules. This is with all tools, and without
// annotations.
inline constexpr std::size_t kMaxGrammarSourceBytes = 1 << 20;

// An output constraint, before it is compiled.
struct GrammarSource {
  std::string tag;    // A structural tag's text.
  std::string field;  // To blame if it does not compile.
};

namespace tag {

Json literal(std::string_view text);
Json token(Token id);
Json sequence(const std::vector<Json>& tags);
Json one_of(const std::vector<Json>& tags);
Json maybe(const Json& tag);
Json repeated(const Json& tag);
Json any_object();

// These read what a caller has written, and refuse a rule that the grammar would not enforce.
Json json_schema(const Field& schema, const char* type = nullptr);  // `type` is as in enforceable_schema().
Json regex(const Field& pattern);
Json choice(const Field& strings);
Json grammar(const Field& text);  // EBNF or Lark.

}  // namespace tag
}  // namespace quire
