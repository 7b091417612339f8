// What the cells of a record say if they are taken for the names of columns.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace quire::batch {

inline constexpr const char* kPromptColumn = "prompt";

std::string trimmed(std::string_view text);
bool is_filled(const std::string& cell);

// "Custom ID " is "custom_id".
std::string column_key(std::string_view name);

// Those that are spelled exactly so, or else those that are spelled alike.
std::vector<std::size_t> columns_named(const std::vector<std::string>& names, const std::string& name);
std::vector<std::size_t> id_columns(const std::vector<std::string>& names);

// The names as a JSON object's keys. A repeated one gets its column's number, as in "note_3", and an empty
// one is like "column_3".
std::vector<std::string> distinct_names(const std::vector<std::string>& names);

// The number of cells up to the last filled one.
std::size_t filled_width(const std::vector<std::string>& cells);

// Prose has a space after a comma, so "Be clear, prompt, and kind" is not tight.
bool is_tight(const std::vector<std::string>& cells);

// True of "Sort these words: quick,prompt,fast".
bool starts_like_sentence(const std::vector<std::string>& cells);

}  // namespace quire::batch
