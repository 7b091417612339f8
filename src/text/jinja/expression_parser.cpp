#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/render_limits.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

// From the loosest to the tightest. All group to the left, also "**".
constexpr std::array<std::array<std::string_view, 4>, 4> kBinaryLevels = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

constexpr std::array<std::string_view, 7> kComparisons = {"==", "!=", "<", "<=", ">", ">=", "in"};

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes, int& line)
    : lexemes_(std::move(lexemes)), line_(&line) {}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(place_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::advance() {
  const Lexeme& lexeme = peek();
  ++place_;
  *line_ = lexeme.line;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::kName || lexeme.kind == Lexeme::kOperator) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  advance();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(excerpt(word));
}

const std::string& ExpressionParser::expect(Lexeme::Kind kind, std::string_view wanted) {
  if (peek().kind != kind) unexpected(wanted);
  return advance().text;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  *line_ = peek().line;
  fail("expected {}, but found {}", wanted, peek().kind == Lexeme::kEnd ? "the end" : excerpt(peek().text));
}

Expression ExpressionParser::constant(Value value) const {
  return {.line = *line_, .constant = std::move(value)};
}

Expression ExpressionParser::named(Expression::Kind kind, std::string_view name) const {
  return {.kind = kind, .line = *line_, .name = std::string(name)};
}

void ExpressionParser::adopt(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxNesting) fail("nested deeper than the limit of {} levels", kMaxNesting);
  parent.operands.push_back(std::move(operand));
}

void ExpressionParser::list_until(std::string_view close, const std::function<void()>& item) {
  while (!at(close)) {
    item();
    if (!accept(",")) break;
  }
  expect(close);
}

Expression ExpressionParser::tuple_of(Expression (ExpressionParser::*item)()) {
  Expression first = (this->*item)();
  if (!at(",")) return first;
  Expression tuple = node(Expression::kTuple, "", std::move(first));
  while (accept(",") && !at(")") && peek().kind != Lexeme::kClose) adopt(tuple, (this->*item)());
  return tuple;
}

Expression ExpressionParser::target() {
  const Nested nested(depth_, kMaxNesting);
  if (accept("(")) {
    Expression inner = tuple_of(&ExpressionParser::target);
    expect(")");
    return inner;
  }
  Expression variable = named(Expression::kVariable, expect(Lexeme::kName, "a name"));
  if (!accept(".")) return variable;
  Expression attribute = node(Expression::kAttribute, "", std::move(variable));
  attribute.constant = Value::literal(expect(Lexeme::kName, "a name"));
  return attribute;
}

Expression ExpressionParser::expression() {
  const Nested nested(depth_, kMaxNesting);
  Expression value = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression otherwise = accept("else") ? expression() : constant({});
    value = node(Expression::kConditional, "", std::move(condition), std::move(value), std::move(otherwise));
  }
  return value;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (accept("or")) left = node(Expression::kOr, "", std::move(left), conjunction());
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = negation();
  while (accept("and")) left = node(Expression::kAnd, "", std::move(left), negation());
  return left;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(depth_, kMaxNesting);
  return node(Expression::kUnary, "not", negation());
}

Expression ExpressionParser::comparison() {
  const auto at_operator = [&] {
    return (at("not") && at("in", 1)) ||
           std::ranges::any_of(kComparisons, [&](auto name) { return at(name); });
  };
  Expression first = binary(0);
  if (!at_operator()) return first;
  Expression chain = node(Expression::kComparisons, "", std::move(first));
  while (at_operator()) {
    std::string name = accept("not") ? "not " : "";
    name += advance().text;
    adopt(chain, node(Expression::kKeyword, name, binary(0)));
  }
  return chain;
}

Expression ExpressionParser::binary(std::size_t level) {
  if (level == kBinaryLevels.size()) return filtered();
  Expression left = binary(level + 1);
  while (std::ranges::any_of(kBinaryLevels[level], [&](auto name) { return at(name); })) {
    Expression operation = node(Expression::kBinary, advance().text, std::move(left));
    adopt(operation, binary(level + 1));
    left = std::move(operation);
  }
  return left;
}

Expression ExpressionParser::filtered() {
  Expression value = signed_operand();
  while (at("|") || at("is"))
    value = advance().text == "|" ? filter(std::move(value)) : test(std::move(value));
  return value;
}

Expression ExpressionParser::signed_operand() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Nested nested(depth_, kMaxNesting);
  const std::string& sign = advance().text;
  return node(Expression::kUnary, sign, signed_operand());
}

Expression ExpressionParser::filter(Expression subject) {
  Expression call = node(Expression::kFilter, expect(Lexeme::kName, "a filter's name"), std::move(subject));
  if (!accept("(")) return call;
  return with_arguments(std::move(call));
}

Expression ExpressionParser::test(Expression subject) {
  const bool is_negated = accept("not");
  Expression call = node(Expression::kTest, expect(Lexeme::kName, "a test's name"), std::move(subject));
  const Lexeme::Kind next = peek().kind;
  const bool at_word = next == Lexeme::kName && !at("else") && !at("or") && !at("and");
  const bool at_literal = next == Lexeme::kString || next == Lexeme::kInteger || next == Lexeme::kFloat;
  if (accept("(")) {
    call = with_arguments(std::move(call));
  } else if (at_word || at_literal || at("[") || at("{")) {
    adopt(call, postfix(primary()));
  }
  if (!is_negated) return call;
  return node(Expression::kUnary, "not", std::move(call));
}

Expression ExpressionParser::with_arguments(Expression call) {
  list_until(")", [&] {
    if (call.operands.size() > kMaxArguments) fail("more arguments than the limit of {}", kMaxArguments);
    if (peek().kind == Lexeme::kName && at("=", 1)) {
      const std::string& name = advance().text;
      advance();
      adopt(call, node(Expression::kKeyword, name, expression()));
    } else {
      adopt(call, expression());
    }
  });
  return call;
}

Expression ExpressionParser::postfix(Expression object) {
  while (at("(") || at("[") || at(".")) {
    if (accept("(")) {
      object = with_arguments(node(Expression::kCall, "", std::move(object)));
    } else if (advance().text == "[") {
      object = subscript(std::move(object));
    } else if (peek().kind == Lexeme::kInteger) {
      object = node(Expression::kIndex, "", std::move(object), number());
    } else {
      object = node(Expression::kAttribute, "", std::move(object));
      object.constant = Value::literal(expect(Lexeme::kName, "a name"));
    }
  }
  return object;
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return at(":") || at("]") ? constant(Value::none()) : expression(); };
  Expression access = node(Expression::kIndex, "", std::move(object));
  adopt(access, at(":") ? bound() : expression());
  if (accept(":")) {
    access.kind = Expression::kSlice;
    adopt(access, bound());
    accept(":");
    adopt(access, bound());
  }
  expect("]");
  return access;
}

Expression ExpressionParser::primary() {
  if (peek().kind == Lexeme::kName) return word();
  if (peek().kind == Lexeme::kInteger || peek().kind == Lexeme::kFloat) return number();
  if (peek().kind == Lexeme::kString) {
    std::string text;
    while (peek().kind == Lexeme::kString) text += advance().text;
    return constant(Value::literal(text));
  }
  if (accept("(")) {
    Expression inner = at(")") ? named(Expression::kTuple, "") : tuple_of(&ExpressionParser::expression);
    expect(")");
    return inner;
  }
  if (accept("[")) {
    Expression list = named(Expression::kList, "");
    list_until("]", [&] { adopt(list, expression()); });
    return list;
  }
  if (!accept("{")) unexpected("an expression");
  Expression dict = named(Expression::kDict, "");
  list_until("}", [&] {
    adopt(dict, expression());
    expect(":");
    adopt(dict, expression());
  });
  return dict;
}

Expression ExpressionParser::word() {
  const std::string& name = advance().text;
  if (name == "true" || name == "True") return constant(Value::boolean(true));
  if (name == "false" || name == "False") return constant(Value::boolean(false));
  if (name == "none" || name == "None") return constant(Value::none());
  if (in_macro_ && (name == "varargs" || name == "kwargs" || name == "caller")) {
    fail("a macro's '{}' is not supported", name);
  }
  return named(Expression::kVariable, name);
}

Expression ExpressionParser::number() {
  const Lexeme& lexeme = advance();
  const auto parse_as = [&](auto value) {
    const std::string_view digits = lexeme.text;
    if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc()) {
      fail("the number {} is out of range", excerpt(digits));
    }
    return value;
  };
  return constant(lexeme.kind == Lexeme::kFloat ? Value::real(parse_as(0.0))
                                                : Value::integer(parse_as(std::uint64_t{0})));
}

}  // namespace quire::jinja
