#pragma once

#include <cstddef>

namespace quire::api {

// What a request may hold of the server. It asks before it allocates. Any thread may call it.
class Allowance {
 public:
  enum class Use {
    kBody,     // Its text, its JSON, and what is made of that on the way to a Job.
    kScratch,  // The tokenizer's.
    kJob,      // In the engine and beside it.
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

}  // namespace quire::api
