// Reads a request's JSON. A wrong type is an InvalidRequest that names the field, and null means absent.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "api/service.h"

namespace quire::api {

// A value of the request, with the path that leads to it, such as "messages[2].role". The Fields that
// are made from one another share a record of the members that operator[] has found, so they are for one
// thread.
class Field {
 public:
  // `value` must outlive this and every Field made from it.
  explicit Field(const Json& value, std::string path = {})
      : Field(value, std::move(path), std::make_shared<Record>()) {}

  explicit operator bool() const;  // Whether it is present.
  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }

  Field operator[](std::string_view key) const;                 // Absent if this is.
  Field member(std::string_view key, const Json& value) const;  // With no search, and no record.
  bool was_read() const { return read_->contains(value_); }
  Field item(std::size_t index) const;
  std::vector<Field> items(std::size_t limit) const;
  void limit_items(std::size_t limit) const;  // Refuses all but an array of at most so many.

  // T is bool, int, std::uint64_t (which takes negative numbers modulo 2^64), float, std::string or
  // std::vector<Token>.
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

  // Throws "'PATH' COMPLAINT."
  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> complaint, Args&&... args) const {
    throw InvalidRequest(path_,
                         fmt::format("'{}' {}.", path_, fmt::format(complaint, std::forward<Args>(args)...)));
  }

  // Refuses unless `holds`, saying what the value must be and what it is.
  void expect(bool holds, std::string_view kind) const;

  // Absent if its value is `neutral`.
  Field unless(const Json& neutral) const;

  // For what Quire does not do: refuses all but `neutral`, the value that asks for nothing, and null.
  void refuse_unless(const Json& neutral) const;

 private:
  using Record = std::unordered_set<const Json*>;

  Field(const Json& value, std::string path, std::shared_ptr<Record> read)
      : value_(&value), path_(std::move(path)), read_(std::move(read)) {}

  const Json* value_;
  std::string path_;
  std::shared_ptr<Record> read_;
};

// Of the names that engines have for one thing: the first that is present, or an absent Field. Refuses two
// that differ.
Field one_spelling(std::initializer_list<Field> spellings);

// Bounds the JSON of free form in a request, which is copied several times on its way to the template.
class ValueBudget {
 public:
  // Refuses `blamed` once there have been more than kMaxFreeValues.
  void spend(const Json& value, const Field& blamed);

 private:
  std::size_t spent_ = 0;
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
std::vector<Token> Field::as() const;

}  // namespace quire::api
