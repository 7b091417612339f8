#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "text/jinja/render_limits.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

// A value's contents, which own `bytes` more. Their memory is counted until the last copy goes.
template <typename T>
std::shared_ptr<const T> share(T contents, std::size_t bytes = 0) {
  constexpr std::size_t kOverheadBytes = 128;  // This block, and a function's captures.
  struct Counted {
    Counted(T&& given, std::size_t size) : held(size), value(std::move(given)) {}

    Held held;
    T value;
  };
  auto counted = std::make_shared<const Counted>(std::move(contents), kOverheadBytes + bytes);
  const T* value = &counted->value;
  return {std::move(counted), value};
}

}  // namespace

Value::Value(Type type, Data data, int depth)
    : data_(std::move(data)), type_(type), depth_(static_cast<std::int16_t>(depth)) {
  if (depth > kMaxNesting) fail("a value is nested deeper than the limit of {} levels", kMaxNesting);
}

Value Value::undefined(std::string_view name) { return {kUndefined, share(std::string(name.substr(0, 60)))}; }

Value Value::string(MarkedText text) {
  const std::size_t bytes = text.memory_bytes();
  check_text_size(bytes);
  spend_bytes(bytes);
  return {kString, share(std::move(text), bytes)};
}

Value Value::markup(MarkedText text) {
  Value value = string(std::move(text));
  value.is_markup_ = true;
  return value;
}

Value Value::like(const Value& source) const {
  Value value = *this;
  value.is_markup_ = is(kString) && source.is_markup_;
  return value;
}

Value Value::sequence(Items items, SequenceKind kind) {
  check_items(items.size());
  spend_steps(2 + items.size());
  const std::size_t bytes = items.capacity() * sizeof(Value);
  int depth = 0;
  for (const Value& item : items) depth = std::max<int>(depth, item.depth_);
  return {kSequence, share(Sequence{std::move(items), kind}, bytes), depth + 1};
}

Value Value::dict(Entries entries) {
  spend_steps(2 + 2 * entries.size());
  const std::size_t bytes = entries.capacity() * sizeof(Entries::value_type);
  int depth = 0;
  for (const auto& [key, value] : entries) depth = std::max<int>({depth, key.depth_, value.depth_});
  return {kDict, share(std::move(entries), bytes), depth + 1};
}

Value Value::function(Function body) { return method({}, std::move(body)); }

Value Value::method(const Value& self, Function body) {
  return {kFunction, share(std::move(body)), self.depth_ + 1};
}

Value Value::loop(const Value& sequence, std::size_t index) {
  const auto& items = std::get<std::shared_ptr<const void>>(sequence.data_);
  return {kLoop, share(Loop{std::static_pointer_cast<const Sequence>(items), index}), sequence.depth_ + 1};
}

template <typename T>
const T& Value::shared(Type type, std::string_view wanted) const {
  if (!is(type)) refuse(wanted);
  return *static_cast<const T*>(std::get<std::shared_ptr<const void>>(data_).get());
}

bool Value::is(SequenceKind kind) const {
  return is(kSequence) && shared<Sequence>(kSequence, "").kind == kind;
}

bool Value::is_true() const {
  if (is_number()) return as_float() != 0;
  if (is(kString)) return !as_string().empty();
  if (is(kSequence)) return is(SequenceKind::kGenerator) || !as_items().empty();
  if (is(kDict)) return !as_dict().empty();
  return !is(kUndefined) && !is(kNone);
}

std::string_view Value::type_name() const {
  static constexpr std::array kTypes = {"undefined",   "none",       "a boolean", "an integer",
                                        "a float",     "a string",   "",          "a dict",
                                        "a namespace", "a function", "a loop"};
  static constexpr std::array kKinds = {"a list", "a tuple", "a generator", "a view"};
  return is(kSequence) ? kKinds[static_cast<int>(shared<Sequence>(kSequence, "").kind)] : kTypes[type_];
}

Integer Value::as_integer() const {
  if (!is_integral()) refuse("an integer");
  return std::get<Integer>(data_);
}

std::int64_t Value::as_index() const {
  constexpr Integer kFar = Integer{1} << 60;
  return static_cast<std::int64_t>(std::clamp(as_integer(), -kFar, kFar));
}

double Value::as_float() const {
  if (!is_number()) refuse("a number");
  return is(kFloat) ? std::get<double>(data_) : static_cast<double>(as_integer());
}

const MarkedText& Value::as_text() const { return shared<MarkedText>(kString, "a string"); }
const Items& Value::as_items() const { return shared<Sequence>(kSequence, "a list").items; }
const Entries& Value::as_dict() const { return shared<Entries>(kDict, "a dict"); }
const Value::Function& Value::as_function() const { return shared<Function>(kFunction, "a function"); }
const Loop& Value::as_loop() const { return shared<Loop>(kLoop, "a loop"); }

Entries& Value::as_namespace() const {
  if (!is(kNamespace)) refuse("a namespace");
  return *std::get<Entries*>(data_);
}

Items Value::iterate(std::size_t most) const {
  Items items;
  if (is(kString)) {
    for (std::string_view rest = as_string(); !rest.empty() && items.size() < most;) {
      items.push_back(string(as_text().slice(first_character(rest))));
      rest.remove_prefix(first_character(rest).size());
      check_items(items.size());
    }
  } else if (is(kDict)) {
    for (const auto& [key, value] : as_dict()) items.push_back(key);
  } else if (!is(kUndefined)) {
    const auto& source = shared<Sequence>(kSequence, "something to iterate over");
    const auto start = source.items.begin() + source.used;
    items.assign(start, start + std::min(most, source.items.size() - source.used));
    if (source.kind == SequenceKind::kGenerator) source.used += items.size();
  }
  spend_steps(items.size());
  items.resize(std::min(most, items.size()));
  return items;
}

void Value::require_defined() const {
  if (!is(kUndefined)) return;
  if (std::holds_alternative<std::monostate>(data_)) fail("a value is undefined");
  fail("{} is undefined", excerpt(shared<std::string>(kUndefined, "")));
}

void Value::refuse(std::string_view wanted) const {
  require_defined();
  fail("expected {}, but found {}", wanted, type_name());
}

bool operator==(const Value& left, const Value& right) {
  spend_steps(1);
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_float() == right.as_float();
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case Value::kString:
      spend_steps(std::min(left.as_string().size(), right.as_string().size()) / kBytesPerStep);
      return left.as_string() == right.as_string();
    case Value::kSequence:
      return left.type_name() == right.type_name() && left.as_items() == right.as_items();
    case Value::kDict:
      return left.as_dict().size() == right.as_dict().size() &&
             std::ranges::all_of(left.as_dict(), [&](const auto& entry) {
               const Value* other = find(right.as_dict(), entry.first);
               return other && *other == entry.second;
             });
    case Value::kNamespace:
      return &left.as_namespace() == &right.as_namespace();
    case Value::kFunction:
      return &left.as_function() == &right.as_function();
    case Value::kLoop:
      return left.as_loop().sequence == right.as_loop().sequence;
    default:
      return true;
  }
}

const Value* find(const Entries& entries, const Value& key) {
  for (const auto& entry : entries) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

void assign(Entries& entries, Value key, Value value) {
  for (auto& entry : entries) {
    if (entry.first == key) {
      entry.second = std::move(value);
      return;
    }
  }
  entries.emplace_back(std::move(key), std::move(value));
}

Items Arguments::bind(std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size())
    fail("at most {} arguments are supported here", parameters.size());
  spend_steps(1 + named.size());
  Items values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const std::size_t place = std::ranges::find(parameters, name) - parameters.begin();
    if (place == parameters.size() || place < positional.size()) fail("unexpected argument '{}'", name);
    values[place] = value;
  }
  return values;
}

}  // namespace quire::jinja
