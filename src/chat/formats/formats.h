// The tool-call formats that Quire knows.
#pragma once

#include <span>

#include "chat/formats/call_format.h"

namespace quire::chat {

const CallFormat& hermes_calls();
const CallFormat& llama3_calls();
const CallFormat& mistral_array_calls();
const CallFormat& mistral_named_calls();
const CallFormat& phi4_calls();
const CallFormat& functools_calls();
const CallFormat& qwen_xml_calls();
const CallFormat& glm45_calls();
const CallFormat& glm47_calls();
const CallFormat& gemma4_calls();
const CallFormat& harmony_calls();
const CallFormat& lfm2_calls();
const CallFormat& pythonic_calls();

// In the order in which a template is searched for their signs.
std::span<const CallFormat* const> call_formats();

// The one to take for a name if the template shows none.
const CallFormat& usual_format(ToolCallFormat name, const grammar::SpecialTexts& special_markers);

}  // namespace quire::chat
