#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/marked_text.h"

namespace quire::jinja {

class Value;
struct Arguments;

using Integer = __int128;  // Holds JSON's signed and unsigned integers alike.
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

// Python's kinds of sequence. A generator is what `select` or `map` gives: it is true even when empty,
// and is used up by reading. A view is a range, or a dict's keys, values or items.
enum class SequenceKind { kList, kTuple, kGenerator, kView };

struct Sequence;

// The `loop` variable.
struct Loop {
  std::shared_ptr<const Sequence> sequence;
  std::size_t index = 0;
};

// A Python value. Copies share their contents, which never change, except for a namespace's. The
// rendering owns those, so values cannot form a cycle.
//
// Whatever makes a string of others keeps the marks of their bytes, or a message could forge control tokens.
class Value {
 public:
  enum Type {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kSequence,
    kDict,
    kNamespace,
    kFunction,
    kLoop
  };
  using Function = std::function<Value(const Arguments&)>;

  Value() = default;  // Undefined.
  static Value undefined(std::string_view name);
  static Value none() { return {kNone, std::monostate()}; }
  static Value boolean(bool value) { return {kBool, Integer{value}}; }
  static Value integer(Integer value) { return {kInteger, value}; }
  static Value real(double value) { return {kFloat, value}; }
  static Value literal(std::string_view text) { return string(MarkedText(text)); }  // The template's own.
  static Value string(MarkedText text);
  static Value markup(MarkedText text);  // A string that escapes the HTML in any that is added to it.
  static Value sequence(Items items, SequenceKind kind = SequenceKind::kList);
  static Value dict(Entries entries);  // The keys must differ.
  static Value name_space(Entries* entries) { return {kNamespace, entries}; }
  static Value function(Function body);
  static Value method(const Value& self, Function body);  // A function that holds a copy of `self`.
  static Value loop(const Value& sequence, std::size_t index);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is(SequenceKind kind) const;
  bool is_integral() const { return is(kBool) || is(kInteger); }
  bool is_number() const { return is_integral() || is(kFloat); }
  bool is_markup() const { return is_markup_; }
  bool is_true() const;
  std::string_view type_name() const;

  // Each fails if the value is of another type.
  Integer as_integer() const;
  std::int64_t as_index() const;  // Clamped to far beyond any length.
  double as_float() const;
  const MarkedText& as_text() const;
  const std::string& as_string() const { return as_text().str(); }
  const Items& as_items() const;
  const Entries& as_dict() const;
  Entries& as_namespace() const;
  const Function& as_function() const;
  const Loop& as_loop() const;

  // What a `for` goes through, or the first `most` of that: items, keys or characters.
  Items iterate(std::size_t most = SIZE_MAX) const;

  // This, as markup if it is a string and `source` is markup.
  Value like(const Value& source) const;

  void require_defined() const;
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  using Data = std::variant<std::monostate, Integer, double, Entries*, std::shared_ptr<const void>>;

  Value(Type type, Data data, int depth = 0);

  template <typename T>
  const T& shared(Type type, std::string_view wanted) const;

  Data data_;
  Type type_ = kUndefined;
  std::int16_t depth_ = 0;  // Bounds the recursion that prints, compares or frees it.
  bool is_markup_ = false;
};

struct Sequence {
  Items items;
  SequenceKind kind;
  mutable std::size_t used = 0;  // By reading a generator.
};

bool operator==(const Value& left, const Value& right);

const Value* find(const Entries& entries, const Value& key);
void assign(Entries& entries, Value key, Value value);

struct Arguments {
  Items positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // A value for each parameter, undefined where none is given. Fails on an argument that fits none.
  Items bind(std::initializer_list<std::string_view> parameters) const;
};

}  // namespace quire::jinja
