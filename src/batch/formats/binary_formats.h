#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::batch {

inline constexpr std::size_t kBytesToTellText = 512;

// Fails unless a file that starts with `head` may be UTF-8 text. The message names the format, if it is
// known.
void require_text(std::string_view head, const std::string& file_name);

}  // namespace quire::batch
