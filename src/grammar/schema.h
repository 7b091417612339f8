#pragma once

#include "base/field.h"

namespace quire {

inline constexpr std::size_t kMaxGrammarBytes = 1 << 16;  // Of one regex, grammar, enum or choice.
inline constexpr int kMaxSubschemas = 4096;

// The rules of a JSON schema, without its annotations, and spelled so that XGrammar reads them as JSON Schema
// means them. Refuses a rule that XGrammar would pass over. Unless `type` is null, only values of that type
// are allowed, and the schema's own types must include it.
Json enforceable_schema(const Field& schema, const char* type);

// These refuse what XGrammar would pass over or choke on, within a schema or not.
void check_grammar_size(const Field& field);
void check_regex(const Field& regex);

}  // namespace quire
