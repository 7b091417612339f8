#include <map>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/filters.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

bool divides(const Value& divisor, const Value& value) {
  if (!value.is_number()) value.refuse("a number");
  return !apply_binary("%", value, divisor).is_true();
}

// In Jinja, undefined acts as an empty sequence, and a dict counts as one too.
bool is_sequence(Subject value) {
  return value.is(Value::kUndefined) || value.is(Value::kString) || value.is(Value::kDict) ||
         value.is(SequenceKind::kList) || value.is(SequenceKind::kTuple);
}

const std::map<std::string_view, bool (*)(Subject)> kPlainTests = {
    {"boolean", [](Subject value) { return value.is(Value::kBool); }},
    {"callable", [](Subject value) { return value.is(Value::kFunction) || value.is(Value::kUndefined); }},
    {"defined", [](Subject value) { return !value.is(Value::kUndefined); }},
    {"even", [](Subject value) { return divides(Value::integer(2), value); }},
    {"false", [](Subject value) { return value.is(Value::kBool) && !value.is_true(); }},
    {"float", [](Subject value) { return value.is(Value::kFloat); }},
    {"integer", [](Subject value) { return value.is(Value::kInteger); }},
    {"iterable", [](Subject value) { return is_sequence(value) || value.is(Value::kSequence); }},
    {"mapping", [](Subject value) { return value.is(Value::kDict); }},
    {"none", [](Subject value) { return value.is(Value::kNone); }},
    {"number", [](Subject value) { return value.is_number(); }},
    {"odd", [](Subject value) { return value.as_integer() % 2 != 0; }},
    {"sequence", is_sequence},
    {"string", [](Subject value) { return value.is(Value::kString); }},
    {"true", [](Subject value) { return value.is(Value::kBool) && value.is_true(); }},
    {"undefined", [](Subject value) { return value.is(Value::kUndefined); }},
};

const std::map<std::string_view, std::string_view> kOperatorOfTest = {
    {"==", "=="}, {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},         {"ne", "!="}, {"<", "<"},
    {"lt", "<"},  {"<=", "<="}, {"lessthan", "<"}, {"le", "<="},         {">", ">"},   {"gt", ">"},
    {">=", ">="}, {"ge", ">="}, {"in", "in"},      {"greaterthan", ">"},
};

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  if (const auto test = kPlainTests.find(name); test != kPlainTests.end()) {
    arguments.bind({});
    return test->second(subject);
  }
  const auto comparison = kOperatorOfTest.find(name);
  if (comparison == kOperatorOfTest.end() && name != "divisibleby" && name != "sameas") {
    fail("the test {} is not supported", excerpt(name));
  }
  if (arguments.positional.size() != 1) fail("the test '{}' takes one argument", name);
  const Value other = arguments.bind({"other"})[0];
  if (name == "divisibleby") return divides(other, subject);
  if (name != "sameas") return compare(comparison->second, subject, other);
  if (!other.is(Value::kBool) && !other.is(Value::kNone)) fail("sameas supports only true, false and none");
  return subject.type() == other.type() && subject == other;
}

}  // namespace quire::jinja
