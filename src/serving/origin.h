// Who has sent a request, and what it may hold of the server.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "text/encode_watch.h"

namespace quire::serving {

class ResponseStore;

// A request's memory and queue slot. It asks before it allocates. Any thread may call it.
class Allowance {
 public:
  enum class Use {
    kBody,     // Its text, its JSON, and what is made of that on the way to a PreparedRequest.
    kStored,   // What it has taken from the ResponseStore, and will put there.
    kScratch,  // The tokenizer's.
    kRequest,  // In the engine and beside it.
    kUnread,   // Updates in the engine's channel,
    kBacklog,  // and those that have left it.
    kReply,
    kPromised,  // Room taken in advance, which the three above fill before they count.
    kCount
  };

  // Makes `bytes` all that the request holds for `use`. Throws StatusError if that is more than before, and
  // there is no room.
  virtual void hold(Use use, std::size_t bytes) = 0;

  // The request needs no more of the engine, though its reply may be far from sent. May come more than once.
  virtual void leave_queue() = 0;

  static Allowance& unlimited();

 protected:
  ~Allowance() = default;
};

// `prefix`, such as "call_", and 32 hex digits.
std::string random_id(std::string_view prefix);

// What is known of a request apart from its body.
struct Origin {
  std::string id = random_id("");  // The reply's id ends with it.
  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
  // Tenants get fair shares of the engine, and share no cached prefix. All names have the same length.
  std::string tenant;
  // Called now and then while the request is slow to start, and never after. It throws to give that up.
  std::function<void()> check_wanted = [] {};
  Allowance* allowance = &Allowance::unlimited();  // It outlives the Run.
  std::optional<std::uint64_t> default_seed;       // As in Request.
  ResponseStore* store = nullptr;                  // Null where nothing is kept. It outlives the reply.
};

// While the result lives, a long tokenization holds room for its scratch memory and can be given up.
EncodeWatch watch_tokenizer(const Origin& origin);

}  // namespace quire::serving
