#include <algorithm>
#include <cmath>
#include <compare>

#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/strings.h"

namespace quire::jinja {
namespace {

// Results stay within this, so that no sum can overflow.
constexpr Integer kMaxInteger = Integer{1} << 100;

[[noreturn]] void refuse(std::string_view name, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot apply '{}' to {} and {}", name, left.type_name(), right.type_name());
}

Integer bounded(Integer value, bool has_overflowed = false) {
  if (has_overflowed || value > kMaxInteger || value < -kMaxInteger)
    fail("an integer is beyond the limit of 2^100");
  return value;
}

Integer multiply(Integer a, Integer b) {
  Integer product = 0;
  const bool has_overflowed = __builtin_mul_overflow(a, b, &product);
  return bounded(product, has_overflowed);
}

Integer integer_arithmetic(std::string_view name, Integer a, Integer b) {
  if (name == "+") return bounded(a + b);
  if (name == "-") return bounded(a - b);
  if (name == "*") return multiply(a, b);
  if (name == "**") {
    spend_steps(1);
    const Integer half = b > 1 ? integer_arithmetic(name, a, b / 2) : 1;
    return multiply(multiply(half, half), b % 2 ? a : 1);
  }
  const Integer quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));  // Python rounds down.
  return name == "//" ? quotient : a - quotient * b;
}

double float_arithmetic(std::string_view name, double a, double b) {
  if (name == "+") return a + b;
  if (name == "-") return a - b;
  if (name == "*") return a * b;
  if (name == "/") return a / b;
  if (name == "**") return std::pow(a, b);
  spend_steps(256);  // fmod takes an iteration for each bit between the two exponents.
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return name == "//" ? std::round((a - remainder) / b) : remainder;
}

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  if ((name == "/" || name == "//" || name == "%") && !right.is_true()) fail("division by zero");
  const bool gives_fraction = name == "/" || (name == "**" && right.as_float() < 0);
  if (left.is_integral() && right.is_integral() && !gives_fraction) {
    return Value::integer(integer_arithmetic(name, left.as_integer(), right.as_integer()));
  }
  return Value::real(float_arithmetic(name, left.as_float(), right.as_float()));
}

bool both(SequenceKind kind, const Value& left, const Value& right) {
  return left.is(kind) && right.is(kind);
}

MarkedText joined(const Value& left, const Value& right) {
  MarkedText text = left.is(Value::kString) ? left.as_text() : to_text(left);
  append_text(text, right);
  return text;
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is(Value::kString) && right.is(Value::kString)) {
    if (!left.is_markup() && !right.is_markup()) return Value::string(joined(left, right));
    return Value::markup(joined(escape_html(left), escape_html(right)));
  }
  const SequenceKind kind = left.is(SequenceKind::kTuple) ? SequenceKind::kTuple : SequenceKind::kList;
  if (!both(kind, left, right)) refuse("+", left, right);
  Items items = left.as_items();
  items.insert(items.end(), right.as_items().begin(), right.as_items().end());
  return Value::sequence(std::move(items), kind);
}

Value repeat(const Value& value, const Value& count) {
  if (value.is(Value::kString)) {
    MarkedText text;
    for (std::int64_t i = 0; i < count.as_index(); ++i) append(text, value.as_text());
    return Value::string(std::move(text)).like(value);
  }
  if (!value.is(SequenceKind::kList)) refuse("*", value, count);
  Items items;
  for (std::int64_t i = 0; i < count.as_index(); ++i) {
    spend_steps(1);
    check_items(items.size());
    items.insert(items.end(), value.as_items().begin(), value.as_items().end());
  }
  return Value::sequence(std::move(items));
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Value::kString))
    return search(container.as_string(), item.as_string()) != std::string::npos;
  if (container.is(Value::kDict)) return find(container.as_dict(), item) != nullptr;
  const Items items = container.iterate();
  return std::ranges::find(items, item) != items.end();
}

std::partial_ordering order(std::string_view name, const Value& left, const Value& right) {
  spend_steps(1);
  if (left.is_integral() && right.is_integral()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_float() <=> right.as_float();
  if (left.is(Value::kString) && right.is(Value::kString)) {
    spend_bytes(std::min(left.as_string().size(), right.as_string().size()));
    return left.as_string() <=> right.as_string();
  }
  if (!both(SequenceKind::kList, left, right) && !both(SequenceKind::kTuple, left, right)) {
    refuse(name, left, right);
  }
  const Items& a = left.as_items();
  const Items& b = right.as_items();
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  if (in_a == a.end() || in_b == b.end()) return a.size() <=> b.size();
  return order(name, *in_a, *in_b);
}

}  // namespace

Value apply_unary(std::string_view name, const Value& operand) {
  if (name == "not") return Value::boolean(!operand.is_true());
  if (!operand.is_number()) operand.refuse("a number");
  return arithmetic("*", Value::integer(name == "-" ? -1 : 1), operand);
}

Value apply_binary(std::string_view name, const Value& left, const Value& right) {
  if (name == "~") return Value::string(joined(left, right));
  if (left.is_number() && right.is_number()) return arithmetic(name, left, right);
  if (name == "+") return concatenate(left, right);
  if (name == "*" && right.is_integral()) return repeat(left, right);
  if (name == "*" && left.is_integral()) return repeat(/*value=*/right, /*count=*/left);
  if (name == "%" && left.is(Value::kString)) {
    return percent_format(left, right.is(SequenceKind::kTuple) ? right.as_items() : Items{right});
  }
  refuse(name, left, right);
}

bool compare(std::string_view name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return (left == right) == (name == "==");
  if (name == "in" || name == "not in") return contains(right, left) == (name == "in");
  const std::partial_ordering ordering = order(name, left, right);
  return (name.starts_with('<') ? std::is_lt(ordering) : std::is_gt(ordering)) ||
         (name.ends_with('=') && std::is_eq(ordering));
}

}  // namespace quire::jinja
