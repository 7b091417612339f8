// Reads what a request says of its answer's form. Each result is one of XGrammar's structural-tag formats, so
// they can be put together as JSON.
#pragma once

#include <optional>

#include "api/job.h"
#include "api/request_body.h"

namespace quire::api {

Json literal(std::string_view text);
Json one_of(const std::vector<Json>& formats);

// JSON that obeys `schema`. Refuses a schema with a rule that the grammar would not enforce.
// `type` is as enforceable_schema takes it.
Json schema_format(const Field& schema, const char* type = nullptr);

// Any JSON object.
Json object_format();

// Reads response_format, vLLM's structured_outputs and guided_* fields, and json_schema, regex, grammar and
// ebnf.
std::optional<Shape> read_shape(const Field& body);

}  // namespace quire::api
