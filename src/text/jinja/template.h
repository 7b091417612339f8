#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

// The part of Jinja that chat templates use, set up as transformers sets it up.

namespace quire::jinja {

// Fails with "line N: cause".
Block parse(std::string_view source);

// `variables` is called once, so that their making counts against the limits. Of two with one name, the first
// is seen. Fails with "chat template, line N: cause", or with just the message of a raise_exception. Threads
// may share a parsed template.
MarkedText render(const Block& parsed, const std::function<Entries()>& variables);

}  // namespace quire::jinja
