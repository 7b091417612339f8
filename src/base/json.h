#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace quire {

// Copying, comparing and printing a JSON value recurse, so its depth must be bounded.
inline constexpr int kMaxJsonDepth = 128;

// These hold for ordered_json, in which requests are read. It looks through an object's keys one by one. A
// value takes 16 bytes, and a string, a key, an array or an object about 50 more.
inline constexpr int kMaxOrderedKeys = 16384;
inline constexpr int kMaxOrderedValues = 1 << 23;
inline constexpr int kMaxOrderedAllocations = 1 << 20;

// Json is nlohmann::json or nlohmann::ordered_json. A byte-order mark is skipped. Fails with the cause
// if the text is not JSON, not an object, or over these limits.
template <typename Json>
Json parse_json_object(std::string_view text);

}  // namespace quire
