#pragma once

#include "api/fields.h"

namespace quire::api {

// The rules of a JSON schema, without its annotations, and spelled so that XGrammar reads them as JSON Schema
// means them. Refuses a rule that XGrammar would pass over.
Json enforceable_schema(const Field& schema);

}  // namespace quire::api
