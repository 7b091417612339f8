// The typed JSON reader, for requests, a checkpoint's files and options alike. Null means absent.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/json.h"

namespace quire {

// What is wrong with a value, before a front end has put it into words.
struct BadValue {
  std::string field;            // Such as "messages[2].role".
  std::string rule;             // Such as "must be a string" or "is not supported".
  const Json* given = nullptr;  // Null if the rule says it all. A JSON null if the value is absent.
};

// A front end's wording. It must throw.
using Refuse = std::function<void(const BadValue&)>;

// Fails with "FILE: FIELD is GIVEN, but RULE". With an empty path, it is for the caller to name the file.
Refuse refuse_in_file(const std::filesystem::path& path);

// A JSON value with the path that leads to it. The Fields that are made from one another share their wording,
// and a record of the members that operator[] has found, so they are for one thread.
class Field {
 public:
  // `document` must outlive this and every Field made from it.
  Field(const Json& document, Refuse refuse);
  Field(Json&& document, Refuse refuse);  // They share its ownership.

  explicit operator bool() const { return !value_->is_null(); }  // Whether it is present.
  bool operator==(const Json& other) const { return *value_ == other; }
  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }

  Field operator[](std::string_view key) const;  // Absent if this is. Refuses all but an object.
  bool was_read() const { return source_->read.contains(value_.get()); }

  // These are empty if this is absent. Neither counts as reading a member.
  std::vector<std::pair<std::string_view, Field>> members() const;
  Field member(std::string_view key, const Json& value) const;  // For a `value` that the caller has found.

  // These refuse all but an array of at most `limit` items.
  std::vector<Field> items(std::size_t limit = std::numeric_limits<std::size_t>::max()) const;
  void limit_items(std::size_t limit) const;
  Field item(std::size_t index) const;

  // In this one's place: another value, this object with the members that it lacks, or nothing if the value
  // is `neutral`.
  Field with_value(Json value) const;
  Field with_defaults(const Json& defaults) const;
  Field unless(const Json& neutral) const;

  // T is bool, int, std::uint64_t (which takes negative numbers modulo 2^64), float, std::string, or
  // std::vector<int> for token ids.
  template <typename T>
  T as() const;

  template <typename T>
  std::optional<T> optional() const {
    return *this ? std::optional(as<T>()) : std::nullopt;
  }

  // Leaves `target` as it is if this is absent.
  template <typename T>
  void read_into(T& target) const {
    if (*this) target = as<T>();
  }

  template <typename T>
  T value_or(T fallback) const {
    read_into(fallback);
    return fallback;
  }

  int in_range(int least, int most) const;
  int count(int fallback, int limit) const { return *this ? in_range(1, limit) : fallback; }
  float positive(std::optional<float> fallback = {}) const;

  // The rule follows the field's name, as in "is not supported".
  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> rule, Args&&... args) const {
    raise({path_, fmt::format(rule, std::forward<Args>(args)...)});
  }

  // The same, but the message shows the value too.
  template <typename... Args>
  [[noreturn]] void refuse_value(fmt::format_string<Args...> rule, Args&&... args) const {
    raise({path_, fmt::format(rule, std::forward<Args>(args)...), value_.get()});
  }

  // Refuses the value unless `holds`, with the rule "must be KIND".
  void expect(bool holds, std::string_view kind) const;

  // For what Quire does not do: these refuse all but `neutral`, the value that asks for nothing, and null.
  void refuse_unless(const Json& neutral) const;
  void refuse_unless(const Json& neutral, std::string_view rule) const;

 private:
  struct Source {
    Refuse refuse;
    std::unordered_set<const Json*> read;
  };

  Field(std::shared_ptr<const Json> value, std::string path, std::shared_ptr<Source> source)
      : value_(std::move(value)), path_(std::move(path)), source_(std::move(source)) {}

  [[noreturn]] void raise(const BadValue& bad) const;

  std::shared_ptr<const Json> value_;  // It owns the whole document, or nothing.
  std::string path_;
  std::shared_ptr<Source> source_;
};

template <>
bool Field::as() const;
template <>
int Field::as() const;
template <>
std::uint64_t Field::as() const;
template <>
float Field::as() const;
template <>
std::string Field::as() const;
template <>
std::vector<int> Field::as() const;

// A file's object, whose refusals name the file. Its keys are sorted, and there may be any number of them.
Field read_json_file(const std::filesystem::path& path);
Field read_json_file_if_present(const std::filesystem::path& path);  // Or else an empty object.

}  // namespace quire
