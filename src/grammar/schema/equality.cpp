#include "grammar/schema/equality.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "grammar/schema/formula.h"

// The recursion here is bounded by kMaxJsonDepth.
namespace quire::grammar {
namespace {

using Member = Json::object_t::value_type;

std::vector<const Member*> members_by_name(const Json& object) {
  std::vector<const Member*> members;
  members.reserve(object.size());
  for (const Member& member : object.get_ref<const Json::object_t&>()) members.push_back(&member);
  std::ranges::sort(members, {}, &Member::first);
  return members;
}

void append_text(const std::string& text, std::string& key, Budget& budget) {
  budget.spend(std::ssize(text) / 8);
  key.append(std::to_string(text.size())).append("\"").append(text);
}

void append_value(const Json& value, std::string& key, Budget& budget) {
  budget.spend(16);
  if (value.is_object()) {
    key += '{';
    for (const Member* member : members_by_name(value)) {
      append_text(member->first, key, budget);
      append_value(member->second, key, budget);
    }
  } else if (value.is_array()) {
    key += '[';
    for (const Json& item : value) append_value(item, key, budget);
  } else if (value.is_string()) {
    append_text(value.get_ref<const std::string&>(), key, budget);
  } else if (value.is_number()) {
    key += fmt::format("{:a}",
                       value.get<long double>() + 0.0L);  // It is exact, and the sum has no negative zero.
  } else {
    key += value.dump();
  }
  key += ';';
}

}  // namespace

std::string equality_key(const Json& value, Budget& budget) {
  std::string key;
  append_value(value, key, budget);
  return key;
}

bool are_equal(const Json& a, const Json& b) {
  if (a.is_number() && b.is_number()) {
    // The library would take 2^64 - 1 for -1.
    return a.get<double>() == b.get<double>() &&
           (a.is_number_float() || b.is_number_float() || a.get<std::uint64_t>() == b.get<std::uint64_t>());
  }
  if (a.type() != b.type() || a.size() != b.size()) return false;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), are_equal);
  if (!a.is_object()) return a == b;
  return std::ranges::equal(members_by_name(a), members_by_name(b), [](const Member* x, const Member* y) {
    return x->first == y->first && are_equal(x->second, y->second);
  });
}

}  // namespace quire::grammar
