#include <gtest/gtest.h>

#include "tools/maskbench/cases.h"
#include "tools/maskbench/member_order.h"

namespace quire::maskbench {
namespace {

TEST(Maskbench, WritesInstancesAsPythonDoes) {
  const std::string text =
      R"({"é\n\u001f": [1.0, 1e-05, 0.0001, 1000000000000000.0, 1e+16, -123456789012345678901234567890], "a": {}, "b": []})";
  const Case test_case(R"({"tests": [)" + text + "]}");
  EXPECT_EQ(test_case.text_of(test_case.tests().front()), text);
}

TEST(Maskbench, OrdersMembersByTheAlternativeThatFits) {
  grammar::Budget budget(1'000'000, "too much work");
  const Json schema =
      Json::parse(R"({"properties": {"z": {"items": {"$ref": "#"}}}, "required": ["x"], "anyOf": [
      {"properties": {"a": {"const": 1}, "b": {}}}, {"properties": {"b": {}, "a": {"const": 2}}}]})");
  const grammar::Formula formula = read_schema(schema, grammar::Unenforceable::kRefuse, budget);
  const Json value = Json::parse(R"({"y": 0, "x": 0, "b": 0, "a": 1, "z": [{"x": 0, "a": 2, "b": 0}]})");
  EXPECT_EQ(in_schema_order(value, formula).dump(), R"({"z":[{"b":0,"a":2,"x":0}],"a":1,"b":0,"x":0,"y":0})");
}

}  // namespace
}  // namespace quire::maskbench
