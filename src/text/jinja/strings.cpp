#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "text/jinja/printing.h"
#include "text/jinja/render_limits.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

bool is_given(const Value& value) { return !value.is(Value::kUndefined) && !value.is(Value::kNone); }

// A count that is missing or negative means no limit.
std::int64_t count_or_all(const Value& count) {
  return is_given(count) && count.as_index() >= 0 ? count.as_index() : INT64_MAX;
}

Value strip(const MarkedText& self, const Arguments& arguments, bool start, bool end) {
  std::string_view text = self.str();
  const Value characters = arguments.bind({"chars"})[0];
  const auto drop = [&](char32_t code) {
    spend_steps(1);
    if (!is_given(characters)) return is_space(code);
    std::string character;
    append_utf8(character, code);
    return search(characters.as_string(), character) != kNowhere;
  };
  if (start) text = trim_start(text, drop);
  return Value::string(self.slice(end ? trim_end(text, drop) : text));
}

enum class Case { kLower, kTitle, kUpper };

bool is_cased(utf8proc_int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// A letter without a partner in the other case, such as ß or İ, becomes the several that it folds to.
void append_in_case(std::string& text, utf8proc_int32_t code, Case wanted) {
  std::array<utf8proc_int32_t, 4> folded{};
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (wanted == Case::kLower && code != U'İ') return append_utf8(text, utf8proc_tolower(code));
  if (wanted != Case::kLower && (count < 2 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU)) {
    return append_utf8(text, wanted == Case::kTitle ? utf8proc_totitle(code) : utf8proc_toupper(code));
  }
  for (int i = 0; i < count; ++i) {
    const bool raises = wanted == Case::kUpper || (wanted == Case::kTitle && i == 0);
    append_utf8(text, raises ? utf8proc_toupper(folded[i]) : folded[i]);
  }
}

// `case_after` gets the character before, or -1 at the start.
Value change_case(const MarkedText& self, const Arguments& arguments, Case (*case_after)(utf8proc_int32_t)) {
  arguments.bind({});
  const auto code_of = [](std::string_view text) {
    return text.empty() ? 0 : static_cast<utf8proc_int32_t>(code_point(first_character(text)));
  };
  MarkedText result;
  std::string_view rest = self.str();
  utf8proc_int32_t before = -1;
  append_rewritten(result, self, [&](std::string_view character, std::string& text) {
    rest.remove_prefix(character.size());
    const utf8proc_int32_t code = code_of(character);
    const Case wanted = case_after(before);
    if (code == U'Σ' && wanted == Case::kLower && is_cased(before) && !is_cased(code_of(rest))) {
      text += "ς";
    } else {
      append_in_case(text, code, wanted);
    }
    before = code;
  });
  return Value::string(std::move(result));
}

Value has_affix(const MarkedText& self, const Arguments& arguments, bool at_end) {
  const std::string& text = self.str();
  const Value given = arguments.bind({"affix"})[0];
  const Items affixes = given.is(SequenceKind::kTuple) ? given.iterate() : Items{given};
  return Value::boolean(std::ranges::any_of(affixes, [&](const Value& affix) {
    spend_bytes(affix.as_string().size());
    return at_end ? text.ends_with(affix.as_string()) : text.starts_with(affix.as_string());
  }));
}

Value split(const MarkedText& self, const Arguments& arguments) {
  std::string_view text = self.str();
  const Items bound = arguments.bind({"sep", "maxsplit"});
  const std::int64_t most = count_or_all(bound[1]);
  Items parts;
  if (!is_given(bound[0])) {
    spend_characters(text.size());
    for (text = trim_start(text, is_space); !text.empty(); text = trim_start(text, is_space)) {
      const std::string_view rest =
          std::ssize(parts) == most ? "" : trim_start(text, [](char32_t code) { return !is_space(code); });
      parts.push_back(Value::string(self.slice(text.substr(0, text.size() - rest.size()))));
      text = rest;
    }
    return Value::sequence(std::move(parts));
  }
  const std::string& separator = bound[0].as_string();
  if (separator.empty()) fail("cannot split at an empty string");
  for (std::size_t at = search(text, separator); at != kNowhere && std::ssize(parts) < most;
       at = search(text, separator)) {
    parts.push_back(Value::string(self.slice(text.substr(0, at))));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(Value::string(self.slice(text)));
  return Value::sequence(std::move(parts));
}

Value replace(const MarkedText& self, const Arguments& arguments) {
  std::string_view text = self.str();
  const Items bound = arguments.bind({"old", "new", "count"});
  const std::string& old = bound[0].as_string();
  MarkedText result;
  for (std::int64_t left = count_or_all(bound[2]); left > 0; --left) {
    const std::size_t at = search(text, old);
    if (at == kNowhere) break;
    append(result, self, text.substr(0, at));
    append(result, bound[1].as_text());
    text.remove_prefix(at + old.size());
    if (!old.empty()) continue;
    if (text.empty()) break;
    append(result, self, first_character(text));
    text.remove_prefix(first_character(text).size());
  }
  result.append(self, text);
  return Value::string(std::move(result));
}

Value find_part(const MarkedText& self, const Arguments& arguments) {
  const std::string_view text = self.str();
  const std::size_t at = search(text, arguments.bind({"sub"})[0].as_string());
  return Value::integer(at == kNowhere ? Integer{-1} : Integer{count_characters(text.substr(0, at))});
}

Value join(const MarkedText& separator, const Arguments& arguments) {
  MarkedText result;
  std::string_view before;
  for (const Value& item : arguments.bind({"iterable"})[0].iterate()) {
    append(result, separator, std::exchange(before, separator.str()));
    append(result, item.as_text());
  }
  return Value::string(std::move(result));
}

const Value& format_field(std::string_view field, std::size_t& next, const Arguments& arguments) {
  if (field.empty() || (field.size() == 1 && field[0] >= '0' && field[0] <= '9')) {
    const std::size_t index = field.empty() ? next++ : field[0] - '0';
    if (index < arguments.positional.size()) return arguments.positional[index];
  }
  for (const auto& [name, value] : arguments.named) {
    spend_steps(1);
    if (name == field) return value;
  }
  fail("the format field {} has no argument, or is not supported", excerpt(field));
}

Value format(const MarkedText& self, const Arguments& arguments) {
  std::string_view pattern = self.str();
  spend_characters(pattern.size());
  MarkedText result;
  std::size_t next = 0;
  for (std::size_t at = pattern.find_first_of("{}"); at != kNowhere; at = pattern.find_first_of("{}")) {
    append(result, self, pattern.substr(0, at));
    pattern.remove_prefix(at);
    const bool is_doubled = pattern.starts_with("{{") || pattern.starts_with("}}");
    const std::size_t end = is_doubled ? 1 : pattern.find('}');
    if (end == 0 || end == kNowhere) fail("a format string has a lone brace");
    if (is_doubled) {
      result.append(self, pattern.substr(0, 1));
    } else {
      append_text(result, format_field(pattern.substr(1, end - 1), next, arguments));
    }
    pattern.remove_prefix(end + 1);
  }
  result.append(self, pattern);
  return Value::string(std::move(result));
}

// Markup escapes whatever one of its methods puts into it.
Arguments escaped_for(std::string_view method, Arguments arguments) {
  Items& given = arguments.positional;
  if (method == "replace" && given.size() > 1) given[1] = escape_html(given[1]);
  if (method == "join" && !given.empty()) {
    Items items = given[0].iterate();
    std::ranges::transform(items, items.begin(), escape_html);
    given[0] = Value::sequence(std::move(items));
  }
  if (method == "format") {
    std::ranges::transform(given, given.begin(), escape_html);
    for (auto& [name, value] : arguments.named) value = escape_html(value);
  }
  return arguments;
}

using Text = const MarkedText&;
using Args = const Arguments&;

const std::map<std::string_view, Value (*)(Text, Args)> kMethods = {
    {"capitalize",
     [](Text text, Args args) {
       return change_case(text, args, [](int before) { return before < 0 ? Case::kTitle : Case::kLower; });
     }},
    {"endswith", [](Text text, Args args) { return has_affix(text, args, true); }},
    {"find", find_part},
    {"format", format},
    {"join", join},
    {"lower", [](Text text, Args args) { return change_case(text, args, [](int) { return Case::kLower; }); }},
    {"lstrip", [](Text text, Args args) { return strip(text, args, true, false); }},
    {"replace", replace},
    {"rstrip", [](Text text, Args args) { return strip(text, args, false, true); }},
    {"split", split},
    {"startswith", [](Text text, Args args) { return has_affix(text, args, false); }},
    {"strip", [](Text text, Args args) { return strip(text, args, true, true); }},
    {"title",
     [](Text text, Args args) {
       return change_case(text, args,
                          [](int before) { return is_cased(before) ? Case::kLower : Case::kTitle; });
     }},
    {"upper", [](Text text, Args args) { return change_case(text, args, [](int) { return Case::kUpper; }); }},
};

}  // namespace

bool is_space(char32_t code) { return is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

std::string_view stripped(std::string_view text) { return trim_start(trim_end(text, is_space), is_space); }

void append(MarkedText& text, std::string_view own) {
  check_text_size(text.memory_bytes() + own.size());
  spend_bytes(own.size());
  text.append(own, /*quoted=*/false);
}

void append(MarkedText& text, const MarkedText& source, std::string_view part) {
  const std::size_t before = text.memory_bytes();
  check_text_size(before + part.size());
  text.append(source, part);
  spend_bytes(text.memory_bytes() - before);
}

std::size_t search(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  const std::size_t at = found ? found - text.data() : kNowhere;
  spend_bytes(std::min(at, text.size()) + part.size());
  return at;
}

std::size_t count_characters(std::string_view text) {
  spend_bytes(text.size());
  return text.size() - std::ranges::count_if(text, is_continuation);
}

Value escape_html(const Value& value) {
  static constexpr std::string_view kSigns = "&<>'\"";
  static constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  if (value.is_markup()) return value;
  MarkedText result;
  append_rewritten(result, to_text(value), [](std::string_view character, std::string& text) {
    const std::size_t sign = kSigns.find(character[0]);
    text += sign == kNowhere ? character : kEntities[sign];
  });
  return Value::markup(std::move(result));
}

Value string_method(const Value& self, std::string_view name) {
  const auto method = kMethods.find(name);
  if (method == kMethods.end()) return Value::undefined(name);
  return Value::method(self, [self, method](const Arguments& arguments) {
    spend_bytes(self.as_string().size());
    if (!self.is_markup()) return method->second(self.as_text(), arguments);
    const Value result = method->second(self.as_text(), escaped_for(method->first, arguments));
    if (!result.is(Value::kSequence)) return result.like(self);
    Items parts = result.as_items();
    for (Value& part : parts) part = part.like(self);
    return Value::sequence(std::move(parts));
  });
}

Value percent_format(const Value& pattern, const Items& values) {
  const MarkedText& self = pattern.as_text();
  std::string_view rest = self.str();
  spend_characters(rest.size());
  MarkedText result;
  std::size_t used = 0;
  for (std::size_t at = rest.find('%'); at != kNowhere; at = rest.find('%')) {
    const std::string_view field = rest.substr(at, 2);
    append(result, self, rest.substr(0, field == "%%" ? at + 1 : at));
    rest.remove_prefix(at + field.size());
    if (field == "%%") continue;
    if (field != "%s" && field != "%d") fail("a format supports only %s, %d and %%");
    if (used == values.size()) fail("a format has too few arguments");
    const Value value = field == "%s" ? values[used] : Value::integer(values[used].as_integer());
    append_text(result, pattern.is_markup() ? escape_html(value) : value);
    ++used;
  }
  if (used < values.size()) fail("a format has too many arguments");
  result.append(self, rest);
  return Value::string(std::move(result)).like(pattern);
}

}  // namespace quire::jinja
