// The usual flags of llama.cpp, as Quire's options.
#pragma once

#include <span>
#include <string_view>

#include "cli/options.h"

namespace quire::cli {

struct LlamaFlag {
  enum class Kind { kRenamed, kIdle, kRefused };
  enum class Value { kNone, kOne, kOnOrOff };  // The last may be left out.

  std::string_view names;  // Parted by spaces.
  Kind kind;
  std::string_view meaning;  // The key of Quire's option, or else the reason.
  Value value = Value::kOne;
  std::string_view automatic;  // The values that leave the choice to the program.
};

std::span<const LlamaFlag> llama_flags();
const LlamaFlag* find_llama_flag(std::string_view name);

// The key of an option, with its text.
using Translation = std::pair<std::string, std::string>;

// Nothing if the flag sets nothing, which `notes` may then say. Fails if it is refused.
std::optional<Translation> translate(const LlamaFlag& flag, const std::string& name, const std::string& value,
                                     Words& notes);

}  // namespace quire::cli
