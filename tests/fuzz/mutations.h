// Mutations that mostly keep a text's syntax, as few changes of bytes do.
#pragma once

#include <random>
#include <span>
#include <string>
#include <string_view>

namespace quire::fuzz {

// Each of `words` is in double quotes.
std::string mutate_json(std::string_view text, std::span<const std::string> words, std::minstd_rand& random);
std::string mutate_jinja(std::string_view text, std::span<const std::string> words, std::minstd_rand& random);

}  // namespace quire::fuzz
