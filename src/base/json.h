#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

namespace quire {

// Its objects keep the order of their keys, which reaches prompts and replies.
using Json = nlohmann::ordered_json;

// Copying, comparing and printing a JSON value recurse, so its depth must be bounded.
inline constexpr int kMaxJsonDepth = 128;

// About what each value takes when parsed, and what a string, a key, an array or an object takes besides.
inline constexpr std::size_t kJsonValueBytes = 16;
inline constexpr std::size_t kJsonAllocationBytes = 48;

// These hold for ordered_json, in which requests are read. It looks through an object's keys one by one.
inline constexpr int kMaxOrderedKeys = 16384;
inline constexpr int kMaxOrderedValues = 1 << 23;
inline constexpr int kMaxOrderedAllocations = 1 << 20;

// Value is nlohmann::json or Json. A byte-order mark is skipped. Fails with the cause
// if the text is not JSON, not an object, or over these limits.
template <typename Value>
Value parse_json_object(std::string_view text);

// The same for a value of any type.
nlohmann::json parse_json(std::string_view text);

// About the memory of what parse_json_object<ordered_json> would give. Fails as that does at the limits.
std::size_t parsed_json_bytes(std::string_view text);

// A float, or an array of them, in the fewest digits that give the same float32. The library has only
// doubles, which take twice the digits and far longer to write. So these hold their text, and only to_text()
// writes them. The values must be finite.
Json float_json(float value);
Json floats_json(std::span<const float> values);
inline constexpr std::size_t kMostFloatBytes = 18;  // With its comma.

// On one line. Bytes that are not UTF-8, which an error may quote, become U+FFFD.
std::string to_text(const Json& value);

}  // namespace quire
