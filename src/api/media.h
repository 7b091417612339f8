// Quire's models read only text. But a client sends the whole conversation with each request, so refusing an
// image in the middle of one would end it for good. The model is told of the image instead.
#pragma once

#include <string>

#include "base/field.h"

namespace quire::api {

// What the model reads in place of a part of this type, in any API's spelling. A conversation is under way
// from the first message of the assistant or a tool. Until then nothing is lost by a refusal, so that is what
// media get, as does any type that is not theirs. One that offers tools is always under way, since an agent
// that has summarized its work sends the summary as the user's first message.
std::string note_of_media(const Field& type, bool is_under_way);

}  // namespace quire::api
