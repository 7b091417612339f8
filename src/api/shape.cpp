#include "api/shape.h"

#include <nlohmann/json.hpp>

namespace quire::api {
namespace {

// Room for any indentation that a model likes, while one that loves spaces must still get to the end.
constexpr int kMaxWhitespace = 32;

}  // namespace

Json schema_format(const Field& schema) {
  schema.expect(schema.json().is_object(), "a JSON schema");
  return {{"type", "json_schema"}, {"json_schema", schema.json()}, {"max_whitespace_cnt", kMaxWhitespace}};
}

Json object_format() { return schema_format(Field({{"type", "object"}, {"additionalProperties", true}})); }

}  // namespace quire::api
