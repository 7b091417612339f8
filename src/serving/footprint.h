// About how much memory a request and its reply take, for its Allowance. Each figure errs on the high side.
#pragma once

#include <string>

#include "serving/delta.h"
#include "serving/pooling_request.h"
#include "serving/request.h"

namespace quire::serving {

// What is held in memory of one reply. How long its choices get shows only as they are made.
struct ReplySize {
  // What a reply is sure to echo and report of its prompts.
  static ReplySize of_prompts(const PreparedRequest& prepared);

  void add(const Delta& delta);
  std::size_t bytes(const ReplyCosts& costs) const;

  // Throws InvalidRequest if it is too much for a reply that is not streamed.
  void check() const;

  std::size_t text_bytes = 0;
  std::size_t logprobs = 0;
  std::size_t token_ids = 0;
};

// Refuses `field` if the text that it asks for is too long for a reply.
void check_reply_text(const std::string& field, std::size_t bytes);

// From its submission on, without its reply.
std::size_t request_bytes(const PreparedRequest& prepared, const EngineInfo& engine);

// As much of the reply as is known before the work.
std::size_t known_reply_bytes(const PreparedRequest& prepared, const ReplyCosts& costs);

// Logprobs make a whole reply large, and a refusal near its end would waste all the work. So this is as much
// as its max_tokens allows. Without a stated length it is 0: the bound is then the context, which few outputs
// come near.
std::size_t promised_reply_bytes(const PreparedRequest& prepared, const ReplyCosts& costs);

// Of one input, in the engine.
std::size_t pooling_input_bytes(const PoolingInput& input);

// The engine's outputs, and the reply that is made of them.
std::size_t pooling_reply_bytes(const PreparedPooling& prepared, const EngineInfo& engine,
                                const ReplyCosts& costs);

}  // namespace quire::serving
