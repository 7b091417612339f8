// Whether a bare value is a string, where its member's term::Kinds allow one. It is, unless it is written
// exactly as a value of one of the other kinds.
#pragma once

#include <string>
#include <string_view>

#include "grammar/json/object_syntax.h"

namespace quire::grammar {

bool is_bare_string(std::string_view text, unsigned kinds, ObjectSyntax::Words words);

// Whether every text that starts so is one. It takes constant time.
bool starts_bare_string(std::string_view start, unsigned kinds);

// A regex for all the texts that are not, and some more. The grammar writes none of them as a string.
std::string unlike_bare_strings(unsigned kinds, ObjectSyntax::Words words);

bool is_json_number(std::string_view text);

// Unlike Json::accept, it takes no byte order mark and does not stop at a NUL.
bool is_json_text(std::string_view text);

}  // namespace quire::grammar
