// The conversation of a request to /v1/responses: its instructions, its tools, and the items that it has or
// names.
#pragma once

#include "api/responses/reply.h"
#include "chat/conversation.h"
#include "serving/origin.h"

namespace quire::api::responses {

// Of the JSON that one request takes from the store.
inline constexpr std::size_t kMaxRecalledBytes = 32 << 20;

// Fills in the reply's `tools` and `keeping`. An id that is not in the origin's store is a 404.
chat::Conversation read_input(const Field& body, const serving::Origin& origin, ReplyOptions& reply);

}  // namespace quire::api::responses
