#include <array>
#include <ctime>

#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/render_limits.h"

namespace quire::jinja {
namespace {

// The arguments of Python's dict(): a dict or pairs, and then named values.
Entries entries_of(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("expected at most one argument without a name");
  Entries entries;
  for (const Value& source : arguments.positional) {
    for (const Value& pair : source.is(Value::kDict) ? pairs_of(source) : source.iterate()) {
      if (pair.as_items().size() != 2) fail("expected pairs of a key and a value");
      assign(entries, pair.as_items()[0], pair.as_items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) assign(entries, Value::literal(name), value);
  return entries;
}

Value range(const Arguments& arguments) {
  const Items bound = arguments.bind({"", "", ""});
  const std::size_t given = arguments.positional.size();
  const Integer stop = bound[given > 1 ? 1 : 0].as_integer();
  const Integer step = given > 2 ? bound[2].as_integer() : 1;
  if (step == 0) fail("a range's step cannot be zero");
  Items items;
  for (Integer i = given > 1 ? bound[0].as_integer() : 0; step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == kMaxRange) fail("a range is longer than the limit of {}", kMaxRange);
    items.push_back(Value::integer(i));
  }
  return Value::sequence(std::move(items), SequenceKind::kView);
}

Value raise_exception(const Arguments& arguments) {
  throw Raised(to_text(arguments.bind({"message"})[0]).str());
}

Value strftime_now(const Arguments& arguments) {
  // The extra space tells an empty result from one that does not fit.
  const Value pattern = arguments.bind({"format"})[0];
  const std::string format = pattern.as_string() + ' ';
  if (format.find('\0') != std::string::npos) fail("a date's format has a null character");
  spend_steps(64 + format.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), format.c_str(), &local);
  if (size == 0) fail("a date is longer than the limit of {} bytes", text.size());
  const MarkedText& given = pattern.as_text();
  return Value::string(MarkedText({text.data(), size - 1}, given.quotes(given.str())));
}

}  // namespace

Value get_global(std::string_view name, std::deque<Entries>& namespaces) {
  if (name == "namespace") {
    return Value::function([&namespaces](const Arguments& arguments) {
      Entries& members = namespaces.emplace_back(entries_of(arguments));
      hold_bytes((1 + members.capacity()) * sizeof(Entries::value_type));
      return Value::name_space(&members);
    });
  }
  if (name == "dict") {
    return Value::function([](const Arguments& arguments) { return Value::dict(entries_of(arguments)); });
  }
  if (name == "range") return Value::function(range);
  if (name == "raise_exception") return Value::function(raise_exception);
  if (name == "strftime_now") return Value::function(strftime_now);
  return Value::undefined(name);
}

}  // namespace quire::jinja
