#include <algorithm>
#include <charconv>

#include "text/jinja/builtins.h"
#include "text/jinja/filters.h"
#include "text/jinja/printing.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/strings.h"

namespace quire::jinja {
namespace {

Value generator(Items items) { return Value::sequence(std::move(items), SequenceKind::kGenerator); }

// Follows a path like "function.name" or "calls.0". With no path, it gives the item itself.
Value follow(Value item, const Value& path) {
  if (path.is(Value::kUndefined) || path.is(Value::kNone)) return item;
  if (!path.is(Value::kString)) return get_item(item, path);
  for (const Value& part : string_method(path, "split").as_function()({{Value::literal(".")}}).iterate()) {
    const std::string_view name = part.as_string();
    spend_characters(name.size());
    unsigned index = 0;
    const bool is_index = !name.empty() && std::from_chars(name.begin(), name.end(), index).ptr == name.end();
    item = get_item(item, is_index ? Value::integer(index) : part);
  }
  return item;
}

Arguments without_first(Args args, std::size_t count) {
  if (args.positional.size() < count) fail("a filter lacks an argument");
  spend_steps(args.positional.size() + args.named.size());
  return {Items(args.positional.begin() + count, args.positional.end()), args.named};
}

template <bool kByAttribute, bool kKeep>
Value select(Subject subject, Args args) {
  const bool has_test = args.positional.size() > (kByAttribute ? 1 : 0);
  const Arguments test_arguments = without_first(args, kByAttribute + has_test);
  Items kept;
  for (const Value& item : subject.is_true() ? subject.iterate() : Items()) {
    const Value tested = kByAttribute ? follow(item, args.positional[0]) : item;
    const bool passes = has_test
                            ? apply_test(args.positional[kByAttribute].as_string(), tested, test_arguments)
                            : tested.is_true();
    if (passes == kKeep) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value map(Subject subject, Args args) {
  Items items = subject.is_true() ? subject.iterate() : Items();
  if (args.positional.empty()) {
    const Items bound = args.bind({"attribute", "default"});
    for (Value& item : items) {
      item = follow(item, bound[0]);
      if (item.is(Value::kUndefined) && !bound[1].is(Value::kNone)) item = bound[1];
    }
  } else {
    const Arguments rest = without_first(args, 1);
    for (Value& item : items) item = apply_filter(args.positional[0].as_string(), item, rest);
  }
  return generator(std::move(items));
}

Value join(Subject subject, Args args) {
  const Items bound = args.bind({"d", "attribute"});
  MarkedText text;
  Value before;
  for (const Value& item : subject.iterate()) {
    append_text(text, std::exchange(before, bound[0]));
    append_text(text, follow(item, bound[1]));
  }
  return Value::string(std::move(text));
}

// What an item is sorted or told apart by.
Value key_of(const Value& item, const Value& case_sensitive, const Value& path) {
  Value key = follow(item, path);
  if (!key.is(Value::kString) || case_sensitive.is_true()) return key;
  return apply_filter("lower", key, {});
}

Value sorted(const Items& items, bool reverse, const Value& case_sensitive, const Value& path) {
  Entries keyed;
  for (const Value& item : items) keyed.emplace_back(key_of(item, case_sensitive, path), item);
  std::ranges::stable_sort(
      keyed, [&](const auto& a, const auto& b) { return compare(reverse ? ">" : "<", a.first, b.first); });
  Items result;
  for (auto& [key, item] : keyed) result.push_back(std::move(item));
  return Value::sequence(std::move(result));
}

Value sort(Subject subject, Args args) {
  const Items bound = args.bind({"reverse", "case_sensitive", "attribute"});
  return sorted(subject.iterate(), bound[0].is_true(), bound[1], bound[2]);
}

Value dictsort(Subject subject, Args args) {
  const Items bound = args.bind({"case_sensitive", "by", "reverse"});
  return sorted(pairs_of(subject), bound[2].is_true(), bound[0],
                Value::integer(to_text(bound[1]).str() == "value"));
}

template <bool kLargest>
Value extreme(Subject subject, Args args) {
  const Items bound = args.bind({"case_sensitive", "attribute"});
  return get_item(sorted(subject.iterate(), kLargest, bound[0], bound[1]), Value::integer(0));
}

Value unique(Subject subject, Args args) {
  const Items bound = args.bind({"case_sensitive", "attribute"});
  Items seen;
  Items kept;
  for (const Value& item : subject.iterate()) {
    Value key = key_of(item, bound[0], bound[1]);
    if (std::ranges::find(seen, key) != seen.end()) continue;
    seen.push_back(std::move(key));
    kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value sum(Subject subject, Args args) {
  const Items bound = args.bind({"attribute", "start"});
  Value total = bound[1].is(Value::kUndefined) ? Value::integer(0) : bound[1];
  for (const Value& item : subject.iterate()) total = apply_binary("+", total, follow(item, bound[0]));
  return total;
}

Value length(Subject subject) {
  if (subject.is(Value::kUndefined)) return Value::integer(0);
  if (subject.is(Value::kString)) return Value::integer(count_characters(subject.as_string()));
  if (subject.is(Value::kDict)) return Value::integer(subject.as_dict().size());
  if (subject.is(SequenceKind::kGenerator)) subject.refuse("something with a length");
  return Value::integer(subject.as_items().size());
}

Value first(Subject subject) {
  const Items items = subject.iterate(1);
  return items.empty() ? Value::undefined("the first item") : items[0];
}

Value last(Subject subject) {
  const bool has_indexes = subject.is(Value::kString) || subject.is(SequenceKind::kList);
  return get_item(has_indexes ? subject : Value::sequence(subject.iterate()), Value::integer(-1));
}

Value reverse(Subject subject) {
  if (subject.is(Value::kString)) return get_slice(subject, Value::none(), Value::none(), Value::integer(-1));
  Items items = subject.iterate();
  std::ranges::reverse(items);
  return subject.is(SequenceKind::kGenerator) ? Value::sequence(std::move(items))
                                              : generator(std::move(items));
}

Value items(Subject subject) {
  return generator(subject.is(Value::kUndefined) ? Items() : pairs_of(subject));
}

Value list(Subject subject) { return Value::sequence(subject.iterate()); }

template <Value (*kFilter)(Subject)>
Value without_arguments(Subject subject, Args args) {
  args.bind({});
  return kFilter(subject);
}

}  // namespace

const Filters& sequence_filters() {
  static const Filters kSequenceFilters = {
      {"count", without_arguments<length>},
      {"dictsort", dictsort},
      {"first", without_arguments<first>},
      {"items", without_arguments<items>},
      {"join", join},
      {"last", without_arguments<last>},
      {"length", without_arguments<length>},
      {"list", without_arguments<list>},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<true, false>},
      {"reverse", without_arguments<reverse>},
      {"select", select<false, true>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return kSequenceFilters;
}

}  // namespace quire::jinja
