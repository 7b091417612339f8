#include "chat/formats/formats.h"

#include <array>
#include <ranges>

#include "chat/parsers/json_call_reader.h"

namespace quire::chat {

// A sign that may be a part of another comes after it. Of those with one name, the usual one is last.
std::span<const CallFormat* const> call_formats() {
  static const std::array formats = {
      &hermes_calls(),   &mistral_named_calls(), &mistral_array_calls(), &phi4_calls(),   &functools_calls(),
      &qwen_xml_calls(), &glm45_calls(),         &glm47_calls(),         &gemma4_calls(), &harmony_calls(),
      &lfm2_calls(),     &pythonic_calls(),      &llama3_calls()};
  return formats;
}

const CallFormat& usual_format(ToolCallFormat name, const grammar::SpecialTexts& special_markers) {
  if (name == ToolCallFormat::kMistral && special_markers.contains(kMistralArguments))
    return mistral_named_calls();
  for (const CallFormat* format : call_formats() | std::views::reverse) {
    if (format->outline().name == name) return *format;
  }
  return hermes_calls();
}

}  // namespace quire::chat
