#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

Value dict_method(const Value& self, const std::string& name) {
  if (name == "get") {
    return Value::method(self, [self](const Arguments& arguments) {
      const Items bound = arguments.bind({"key", "default"});
      if (const Value* value = find(self.as_dict(), bound[0])) return *value;
      return arguments.positional.size() == 2 ? bound[1] : Value::none();
    });
  }
  if (name != "items" && name != "keys" && name != "values") return Value::undefined(name);
  return Value::method(self, [self, name](const Arguments& arguments) {
    arguments.bind({});
    if (name == "items") return Value::sequence(pairs_of(self), SequenceKind::kView);
    Items items;
    for (const auto& [key, value] : self.as_dict()) items.push_back(name == "keys" ? key : value);
    return Value::sequence(std::move(items), SequenceKind::kView);
  });
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const Items& items = loop.sequence->items;
  const std::size_t index = loop.index;
  const bool is_last = index + 1 == items.size();
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(is_last);
  if (name == "length") return Value::integer(items.size());
  if (name == "revindex") return Value::integer(items.size() - index);
  if (name == "revindex0") return Value::integer(items.size() - index - 1);
  if (name == "previtem") return index == 0 ? Value::undefined(name) : items[index - 1];
  if (name == "nextitem") return is_last ? Value::undefined(name) : items[index + 1];
  fail("the loop attribute {} is not supported", excerpt(name));
}

// Methods that would change a list or a dict are undefined, as in the sandbox that transformers uses.
Value python_attribute(const Value& object, const Value& name) {
  if (object.is(Value::kString)) return string_method(object, name.as_string());
  if (object.is(Value::kDict)) return dict_method(object, name.as_string());
  if (object.is(Value::kLoop)) return loop_attribute(object.as_loop(), name.as_string());
  const Value* member = object.is(Value::kNamespace) ? find(object.as_namespace(), name) : nullptr;
  return member ? *member : Value::undefined(name.as_string());
}

// The indexes start, start + step... that a slice takes of `size` items.
struct Stride {
  std::int64_t start, step, count;
};

Stride resolve(std::int64_t size, const Value& start, const Value& stop, const Value& step) {
  const std::int64_t by = step.is(Value::kNone) ? 1 : step.as_index();
  if (by == 0) fail("a slice's step cannot be zero");
  const std::int64_t lowest = by > 0 ? 0 : -1;
  const std::int64_t highest = size + lowest;
  const auto place = [&](const Value& bound, bool defaults_to_lowest) {
    if (bound.is(Value::kNone)) return defaults_to_lowest ? lowest : highest;
    return std::clamp(bound.as_index() + (bound.as_index() < 0 ? size : 0), lowest, highest);
  };
  const std::int64_t first = place(start, by > 0);
  const std::int64_t distance = place(stop, by < 0) - first;
  return {first, by, std::max<std::int64_t>((distance + by + (by > 0 ? -1 : 1)) / by, 0)};
}

Value characters_at(const Value& string, Stride stride) {
  const std::string_view text = string.as_string();
  std::vector<std::uint32_t> starts;
  for (std::size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !is_continuation(text[at])) starts.push_back(at);
  }
  spend_characters(text.size());
  MarkedText result;
  for (std::int64_t i = 0; i < stride.count; ++i) {
    const std::int64_t place = stride.start + i * stride.step;
    result.append(string.as_text(), text.substr(starts[place], starts[place + 1] - starts[place]));
  }
  return Value::string(std::move(result)).like(string);
}

bool has_indexes(const Value& value) {
  return value.is(Value::kString) || (value.is(Value::kSequence) && !value.is(SequenceKind::kGenerator));
}

std::int64_t size_of(const Value& value) {
  return value.is(Value::kString) ? count_characters(value.as_string()) : value.as_items().size();
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  Value attribute = python_attribute(object, name);
  if (!attribute.is(Value::kUndefined) || !object.is(Value::kDict)) return attribute;
  const Value* item = find(object.as_dict(), name);
  return item ? *item : attribute;
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (const Value* item = object.is(Value::kDict) ? find(object.as_dict(), key) : nullptr) return *item;
  if (key.is(Value::kString)) return python_attribute(object, key);
  if (!has_indexes(object) || !key.is_integral()) return {};
  const std::int64_t size = size_of(object);
  const std::int64_t index = key.as_index() + (key.as_index() < 0 ? size : 0);
  if (index < 0 || index >= size) return Value::undefined(fmt::format("item {}", key.as_index()));
  return object.is(Value::kString) ? characters_at(object, {index, 1, 1}) : object.as_items()[index];
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!has_indexes(object)) object.refuse("a list or a string to slice");
  const Stride stride = resolve(size_of(object), start, stop, step);
  if (object.is(Value::kString)) return characters_at(object, stride);
  Items items;
  items.reserve(stride.count);
  for (std::int64_t i = 0; i < stride.count; ++i)
    items.push_back(object.as_items()[stride.start + i * stride.step]);
  return Value::sequence(std::move(items),
                         object.is(SequenceKind::kTuple) ? SequenceKind::kTuple : SequenceKind::kList);
}

Items pairs_of(const Value& dict) {
  Items pairs;
  for (const auto& [key, value] : dict.as_dict())
    pairs.push_back(Value::sequence({key, value}, SequenceKind::kTuple));
  return pairs;
}

}  // namespace quire::jinja
