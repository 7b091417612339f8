#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

bool is_given(const Value& value) { return !value.is(Value::kUndefined) && !value.is(Value::kNone); }

// A count that is missing or negative means no limit.
std::int64_t count_or_all(const Value& count) {
  return is_given(count) && count.as_index() >= 0 ? count.as_index() : INT64_MAX;
}

Value strip(std::string_view text, const Arguments& arguments, bool start, bool end) {
  const Value characters = arguments.bind({"chars"})[0];
  const auto drop = [&](char32_t code) {
    spend_steps(1);
    if (!is_given(characters)) return is_space(code);
    std::string character;
    append_utf8(character, code);
    return search(characters.as_string(), character) != kNowhere;
  };
  if (start) text = trim_start(text, drop);
  return Value::string(end ? trim_end(text, drop) : text);
}

// `upper` says of the character before (-1 at the start) whether the next is to be a capital.
Value change_case(std::string_view text, const Arguments& arguments, bool (*upper)(utf8proc_int32_t before)) {
  arguments.bind({});
  spend_characters(text.size());
  std::string result;
  utf8proc_int32_t before = -1;
  for_each_character(text, [&](std::string_view character) {
    const auto code = static_cast<utf8proc_int32_t>(code_point(character));
    if (!upper(before)) {
      append_utf8(result, utf8proc_tolower(code));
    } else if (character == "ß") {
      result += "SS";
    } else {
      append_utf8(result, utf8proc_toupper(code));
    }
    before = code;
  });
  return Value::string(result);
}

Value has_affix(std::string_view text, const Arguments& arguments, bool at_end) {
  const Value given = arguments.bind({"affix"})[0];
  const Items affixes = given.is(SequenceKind::kTuple) ? given.iterate() : Items{given};
  return Value::boolean(std::ranges::any_of(affixes, [&](const Value& affix) {
    spend_bytes(affix.as_string().size());
    return at_end ? text.ends_with(affix.as_string()) : text.starts_with(affix.as_string());
  }));
}

Value split(std::string_view text, const Arguments& arguments) {
  const Items bound = arguments.bind({"sep", "maxsplit"});
  const std::int64_t most = count_or_all(bound[1]);
  Items parts;
  if (!is_given(bound[0])) {
    spend_characters(text.size());
    for (text = trim_start(text, is_space); !text.empty(); text = trim_start(text, is_space)) {
      const std::string_view rest =
          std::ssize(parts) == most ? "" : trim_start(text, [](char32_t code) { return !is_space(code); });
      parts.push_back(Value::string(text.substr(0, text.size() - rest.size())));
      text = rest;
    }
    return Value::sequence(std::move(parts));
  }
  const std::string& separator = bound[0].as_string();
  if (separator.empty()) fail("cannot split at an empty string");
  for (std::size_t at = search(text, separator); at != kNowhere && std::ssize(parts) < most;
       at = search(text, separator)) {
    parts.push_back(Value::string(text.substr(0, at)));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(Value::string(text));
  return Value::sequence(std::move(parts));
}

Value replace(std::string_view text, const Arguments& arguments) {
  const Items bound = arguments.bind({"old", "new", "count"});
  const std::string& old = bound[0].as_string();
  std::string result;
  for (std::int64_t left = count_or_all(bound[2]); left > 0; --left) {
    const std::size_t at = search(text, old);
    if (at == kNowhere) break;
    append(result, text.substr(0, at));
    append(result, bound[1].as_string());
    text.remove_prefix(at + old.size());
    if (!old.empty()) continue;
    if (text.empty()) break;
    append(result, first_character(text));
    text.remove_prefix(first_character(text).size());
  }
  return Value::string(result.append(text));
}

Value find_part(std::string_view text, const Arguments& arguments) {
  const std::size_t at = search(text, arguments.bind({"sub"})[0].as_string());
  return Value::integer(at == kNowhere ? Integer{-1} : Integer{count_characters(text.substr(0, at))});
}

Value join(std::string_view separator, const Arguments& arguments) {
  std::string result;
  std::string_view before;
  for (const Value& item : arguments.bind({"iterable"})[0].iterate()) {
    append(result, std::exchange(before, separator));
    append(result, item.as_string());
  }
  return Value::string(result);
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

Value format(std::string_view pattern, const Arguments& arguments) {
  spend_characters(pattern.size());
  std::string result;
  std::size_t next = 0;
  for (std::size_t at = pattern.find_first_of("{}"); at != kNowhere; at = pattern.find_first_of("{}")) {
    append(result, pattern.substr(0, at));
    pattern.remove_prefix(at);
    const bool is_doubled = pattern.starts_with("{{") || pattern.starts_with("}}");
    const std::size_t end = is_doubled ? 1 : pattern.find('}');
    if (end == 0 || end == kNowhere) fail("a format string has a lone brace");
    if (is_doubled) {
      result += pattern[0];
    } else {
      append_text(result, format_field(pattern.substr(1, end - 1), next, arguments));
    }
    pattern.remove_prefix(end + 1);
  }
  return Value::string(result.append(pattern));
}

using Text = std::string_view;
using Args = const Arguments&;

const std::map<std::string_view, Value (*)(Text, Args)> kMethods = {
    {"capitalize",
     [](Text text, Args args) { return change_case(text, args, [](int before) { return before < 0; }); }},
    {"endswith", [](Text text, Args args) { return has_affix(text, args, true); }},
    {"find", find_part},
    {"format", format},
    {"join", join},
    {"lower", [](Text text, Args args) { return change_case(text, args, [](int) { return false; }); }},
    {"lstrip", [](Text text, Args args) { return strip(text, args, true, false); }},
    {"replace", replace},
    {"rstrip", [](Text text, Args args) { return strip(text, args, false, true); }},
    {"split", split},
    {"startswith", [](Text text, Args args) { return has_affix(text, args, false); }},
    {"strip", [](Text text, Args args) { return strip(text, args, true, true); }},
    {"title",
     [](Text text, Args args) {
       return change_case(text, args,
                          [](int before) { return !utf8proc_islower(before) && !utf8proc_isupper(before); });
     }},
    {"upper", [](Text text, Args args) { return change_case(text, args, [](int) { return true; }); }},
};

}  // namespace

bool is_space(char32_t code) { return is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

std::string_view stripped(std::string_view text) { return trim_start(trim_end(text, is_space), is_space); }

void append(std::string& text, std::string_view more) {
  check_text_size(text.size() + more.size());
  spend_bytes(more.size());
  text += more;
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

std::string escape_html(std::string_view text) {
  constexpr std::string_view kSigns = "&<>'\"";
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  spend_characters(text.size());
  std::string result;
  for (std::size_t at = text.find_first_of(kSigns); at != kNowhere; at = text.find_first_of(kSigns)) {
    append(result, text.substr(0, at));
    append(result, kEntities[kSigns.find(text[at])]);
    text.remove_prefix(at + 1);
  }
  return result.append(text);
}

Value string_method(const Value& self, std::string_view name) {
  const auto method = kMethods.find(name);
  if (method == kMethods.end()) return Value::undefined(name);
  return Value::method(self, [self, body = method->second](const Arguments& arguments) {
    spend_bytes(self.as_string().size());
    return body(self.as_string(), arguments);
  });
}

std::string percent_format(std::string_view pattern, const Items& values) {
  spend_characters(pattern.size());
  std::string result;
  std::size_t used = 0;
  for (std::size_t at = pattern.find('%'); at != kNowhere; at = pattern.find('%')) {
    const std::string_view field = pattern.substr(at, 2);
    append(result, pattern.substr(0, at));
    pattern.remove_prefix(at + field.size());
    if (field == "%%") {
      result += '%';
      continue;
    }
    if (field != "%s" && field != "%d") fail("a format supports only %s, %d and %%");
    if (used == values.size()) fail("a format has too few arguments");
    const Value& value = values[used++];
    append_text(result, field == "%s" ? value : Value::integer(value.as_integer()));
  }
  if (used < values.size()) fail("a format has too many arguments");
  return result.append(pattern);
}

}  // namespace quire::jinja
