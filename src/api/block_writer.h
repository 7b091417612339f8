#pragma once

#include <optional>
#include <vector>

#include "api/reply_writer.h"

namespace quire::api {

// For wire formats whose reply is one row of blocks (reasoning, text and tool calls), each of which is
// opened, grown and closed by named events. A whole reply takes the same steps and drops their events, so it
// cannot differ.
class BlockWriter : public ReplyWriter {
 public:
  void add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) final;
  Json whole(const std::vector<Delta>& choices, const Usage& usage) final;
  bool names_events() const final { return true; }

 protected:
  using Events = std::vector<Json>;

  // Returns whether it had not started yet.
  bool start_once(const Usage& so_far, Events& events);

  const std::optional<Part>& open_block() const { return block_; }

 private:
  // Each Delta is shown here first.
  virtual void see(const Delta& delta, const Usage& so_far) = 0;

  virtual void start(const Usage& so_far, Events& events) = 0;

  // `block` has all of its text so far, and `text` is what is new.
  virtual void open(const Part& block, Events& events) = 0;
  virtual void grow(const Part& block, const std::string& text, Events& events) = 0;
  virtual void close(const Part& block, bool cut_off, Events& events) = 0;

  // Called once, after the last block has closed.
  virtual Json answer(const Usage& usage) = 0;

  bool started_ = false;
  std::optional<Part> block_;
};

}  // namespace quire::api
