#include "text/jinja/filters.h"

#include <charconv>
#include <cmath>
#include <optional>

#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

Value as_text(Subject subject) {
  return subject.is(Value::kString) ? subject : Value::string(to_text(subject));
}

Value call_on_text(Subject subject, std::string_view method, Args args) {
  return string_method(as_text(subject), method).as_function()(args);
}

Value replace(Subject subject, Args args) {
  const Items bound = args.bind({"old", "new", "count"});
  return call_on_text(Value::string(to_text(subject)), "replace",
                      {{as_text(bound[0]), as_text(bound[1]), bound[2]}});
}

// Unlike the method, the filter starts a word only after a space, a hyphen or an opening bracket.
Value title(Subject subject, Args args) {
  MarkedText text;
  bool starts_word = true;
  for (const Value& character : as_text(subject).iterate()) {
    append_text(text, call_on_text(character, starts_word ? "upper" : "lower", args));
    const char32_t code = code_point(character.as_string());
    starts_word = is_space(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  }
  return Value::string(std::move(text));
}

// A width is a string, or a number of spaces.
MarkedText indentation(const Value& width) {
  return to_text(width.is(Value::kString) ? width : apply_binary("*", Value::literal(" "), width));
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

Value indent(Subject subject, Args args) {
  const Items bound = args.bind({"width", "first", "blank"});
  const MarkedText prefix = bound[0].is(Value::kUndefined) ? MarkedText("    ") : indentation(bound[0]);
  MarkedText lines = subject.as_text();
  append(lines, "\n");
  spend_characters(lines.memory_bytes());
  MarkedText text;
  if (bound[1].is_true()) append(text, prefix);
  for (std::string_view rest = lines.str(); !rest.empty();) {
    const std::string_view tail = trim_start(rest, [](char32_t code) { return !is_line_break(code); });
    const std::string_view line = rest.substr(0, rest.size() - tail.size());
    if (rest.size() < lines.str().size()) {
      append(text, "\n");
      if (!line.empty() || bound[2].is_true()) append(text, prefix);
    }
    append(text, lines, line);
    rest = tail.substr(tail.starts_with("\r\n") ? 2 : first_character(tail).size());
  }
  return Value::string(std::move(text)).like(subject);
}

Value tojson(Subject subject, Args args) {
  const Items bound = args.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = bound[0].is_true(), .sort_keys = bound[3].is_true()};
  if (!bound[1].is(Value::kUndefined) && !bound[1].is(Value::kNone)) style.indent = indentation(bound[1]);
  style.item_separator = MarkedText(style.indent ? "," : ", ");
  style.key_separator = MarkedText(": ");
  if (bound[2].is_true()) {
    const Items separators = bound[2].iterate();
    if (separators.size() != 2) fail("tojson takes two separators");
    style.item_separator = separators[0].as_text();
    style.key_separator = separators[1].as_text();
    spend_bytes(style.item_separator.memory_bytes() + style.key_separator.memory_bytes());
  }
  return Value::string(to_json(subject, style));
}

Value or_default(Subject subject, Args args) {
  const Items bound = args.bind({"default_value", "boolean"});
  if (bound[1].is_true() ? subject.is_true() : !subject.is(Value::kUndefined)) return subject;
  return bound[0].is(Value::kUndefined) && args.positional.empty() ? Value::literal("") : bound[0];
}

template <typename Number>
std::optional<Number> parse_number(Subject subject) {
  subject.require_defined();
  if (!subject.is(Value::kString)) return std::nullopt;
  spend_characters(subject.as_string().size());
  std::string_view text = stripped(subject.as_string());
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

Value to_float(Subject subject, Args args) {
  const Value fallback = args.bind({"default"})[0];
  if (subject.is_number()) return Value::real(subject.as_float());
  if (const auto number = parse_number<double>(subject)) return Value::real(*number);
  return fallback.is(Value::kUndefined) ? Value::real(0) : fallback;
}

Value to_integer(Subject subject, Args args) {
  const Value fallback = args.bind({"default"})[0];
  if (subject.is_integral()) return Value::integer(subject.as_integer());
  if (const auto number = parse_number<std::int64_t>(subject)) return Value::integer(*number);
  const double number =
      subject.is(Value::kFloat) ? subject.as_float() : parse_number<double>(subject).value_or(NAN);
  if (std::isnan(number)) return fallback.is(Value::kUndefined) ? Value::integer(0) : fallback;
  if (std::abs(number) > 0x1p100) fail("an integer is beyond the limit of 2^100");
  return Value::integer(static_cast<Integer>(number));
}

Value absolute(Subject subject, Args args) {
  args.bind({});
  return apply_unary(std::signbit(subject.as_float()) ? "-" : "+", subject);
}

Value escape(Subject subject, Args args) {
  args.bind({});
  return escape_html(subject);
}

Value format(Subject subject, Args args) {
  if (!args.named.empty()) fail("the format filter supports no named arguments");
  return percent_format(as_text(subject), args.positional);
}

Value safe(Subject subject, Args args) {
  args.bind({});
  return Value::markup(to_text(subject));
}

Value to_string(Subject subject, Args args) {
  args.bind({});
  return as_text(subject);
}

const Filters kFilters = {
    {"abs", absolute},
    {"capitalize", [](Subject subject, Args args) { return call_on_text(subject, "capitalize", args); }},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_integer},
    {"lower", [](Subject subject, Args args) { return call_on_text(subject, "lower", args); }},
    {"replace", replace},
    {"safe", safe},
    {"string", to_string},
    {"title", title},
    {"tojson", tojson},
    {"trim", [](Subject subject, Args args) { return call_on_text(subject, "strip", args); }},
    {"upper", [](Subject subject, Args args) { return call_on_text(subject, "upper", args); }},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const Filters* filters : {&kFilters, &sequence_filters()}) {
    if (const auto filter = filters->find(name); filter != filters->end())
      return filter->second(subject, arguments);
  }
  fail("the filter {} is not supported", excerpt(name));
}

}  // namespace quire::jinja
