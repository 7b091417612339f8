#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"

namespace quire {
namespace {

struct Counts {
  std::size_t most_keys = 0;  // In one object.
  std::size_t values = 0;
  std::size_t allocations = 0;
};

// A pass over the text, so that a refusal costs no memory. Fails if it is nested too deeply.
Counts count_parts(std::string_view text) {
  Counts counts;
  std::vector<std::size_t> keys;  // So far, in each open object or array.
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
      counts.allocations += in_string;
    } else if (in_string) {
      i += c == '\\';
    } else if (c == '[' || c == '{') {
      if (keys.size() == kMaxJsonDepth) fail("JSON nested deeper than the limit of {} levels", kMaxJsonDepth);
      keys.push_back(0);
      ++counts.allocations;
    } else if (keys.empty()) {
      continue;
    } else if (c == ']' || c == '}') {
      keys.pop_back();
      ++counts.values;
    } else if (c == ',') {
      ++counts.values;
    } else if (c == ':') {
      counts.most_keys = std::max(counts.most_keys, ++keys.back());
    }
  }
  return counts;
}

// The library's message, less its "[json.exception...] " tag and the input it quotes, which may be huge.
std::string_view cause_of(const nlohmann::json::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find("] ") + 2);
  return message.substr(0, std::min<std::size_t>(message.find("; last read"), 200));
}

// The library's own builder looks through an ordered object for each new key, and copies all its members,
// with all that they hold, whenever it grows.
class OrderedBuilder {
 public:
  // What follows is the library's SAX interface.
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  bool binary(const Json::binary_t& value) { return add(value); }
  bool start_array(std::size_t) { return start(); }
  bool start_object(std::size_t) { return start(); }

  bool key(const std::string& name) {
    open_.back().keys.push_back(name);
    return true;
  }

  bool end_array() { return add(end().values); }

  // A key that comes twice has its first place and its last value.
  bool end_object() {
    auto [keys, values] = end();
    Json::object_t members;
    members.reserve(keys.size());
    std::map<std::string_view, Json*> places;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Json*& place = places[keys[i]];
      if (place == nullptr) place = &members.emplace_back(keys[i], nullptr).second;
      *place = std::move(values[i]);
    }
    return add(std::move(members));
  }

  static bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception& error) {
    fail("not valid JSON: {}", cause_of(error));
  }

  Json take() { return std::move(open_.front().values.front()); }

 private:
  struct Open {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool start() {
    open_.emplace_back();
    return true;
  }

  Open end() {
    Open last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  std::vector<Open> open_{1};  // The first holds the whole.
};

void parse(std::string_view text, const Counts&, nlohmann::json& value) {
  try {
    value = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    fail("not valid JSON: {}", cause_of(error));
  }
}

void check_ordered_limits(const Counts& counts) {
  if (counts.most_keys > kMaxOrderedKeys)
    fail("a JSON object has more than the limit of {} keys", kMaxOrderedKeys);
  if (counts.allocations > kMaxOrderedAllocations) {
    fail("JSON with more than the limit of {} strings, keys, arrays and objects", kMaxOrderedAllocations);
  }
  if (counts.values > kMaxOrderedValues)
    fail("JSON with more than the limit of {} values", kMaxOrderedValues);
}

void parse(std::string_view text, const Counts& counts, nlohmann::ordered_json& value) {
  check_ordered_limits(counts);
  OrderedBuilder builder;
  nlohmann::ordered_json::sax_parse(text, &builder);
  value = builder.take();
}

// A whole number keeps its point, so that clients read a float, and the sign of a zero.
char* write_float(float value, char* out) {
  char* const end = std::to_chars(out, out + kMostFloatBytes, value).ptr;
  const bool looks_whole = std::none_of(out, end, [](char c) { return c == '.' || c == 'e'; });
  return looks_whole ? std::copy_n(".0", 2, end) : end;
}

// JSON has no binary values, so that type is free to stand for text that is written already.
Json verbatim_json(const char* begin, const char* end) { return Json::binary({begin, end}); }

bool holds_verbatim(const Json& value) {
  return value.is_binary() || (value.is_structured() && std::ranges::any_of(value, holds_verbatim));
}

std::string plain_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void append_text(const Json& value, std::string& text) {
  if (value.is_binary()) {
    text.append(reinterpret_cast<const char*>(value.get_binary().data()), value.get_binary().size());
  } else if (!holds_verbatim(value)) {
    text += plain_text(value);
  } else {
    text += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) text += ',';
      if (value.is_object()) text.append(plain_text(item.key())) += ':';
      append_text(*item, text);
    }
    text += value.is_object() ? '}' : ']';
  }
}

}  // namespace

Json float_json(float value) {
  char text[kMostFloatBytes];
  return verbatim_json(text, write_float(value, text));
}

Json floats_json(std::span<const float> values) {
  std::string text(2 + values.size() * kMostFloatBytes, '[');
  char* end = text.data() + 1;
  for (const float& value : values) {
    if (&value != values.data()) *end++ = ',';
    end = write_float(value, end);
  }
  *end++ = ']';
  return verbatim_json(text.data(), end);
}

std::string to_text(const Json& value) {
  if (!holds_verbatim(value)) return plain_text(value);
  std::string text;
  append_text(value, text);
  return text;
}

std::size_t parsed_json_bytes(std::string_view text) {
  const Counts counts = count_parts(text);
  check_ordered_limits(counts);
  return text.size() + kJsonValueBytes * counts.values + kJsonAllocationBytes * counts.allocations;
}

template <typename Value>
Value parse_json_object(std::string_view text) {
  Value value;
  parse(text, count_parts(text), value);
  if (!value.is_object()) fail("expected a JSON object, but found {}", value.type_name());
  return value;
}

template nlohmann::json parse_json_object(std::string_view text);
template nlohmann::ordered_json parse_json_object(std::string_view text);

nlohmann::json parse_json(std::string_view text) {
  nlohmann::json value;
  parse(text, count_parts(text), value);
  return value;
}

}  // namespace quire
