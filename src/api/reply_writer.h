#pragma once

#include <exception>
#include <string>
#include <vector>

#include "base/json.h"
#include "serving/delta.h"
#include "text/tokenizer.h"

namespace quire::api {

using chat::Part;
using serving::Delta;
using serving::PlacedToken;
using serving::ReplyCosts;
using serving::Usage;

// What a reply says of itself and of its model.
struct ReplyHeader {
  std::string model_name;
  const Tokenizer* tokenizer = nullptr;  // It outlives the writer.
  std::string request_id;                // The reply's id ends with it.
  bool names_tokens_by_id = false;       // Unless the request says otherwise.
};

// As OpenAI and vLLM name it.
inline const char* name_of(FinishReason reason) {
  constexpr const char* kNames[] = {"stop", "length", "abort"};
  return kNames[static_cast<int>(reason)];
}

// Writes the reply to one request in one wire format: either as a stream or whole.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual void add_chunks(const Delta& delta, const Usage& so_far, std::vector<Json>& chunks) = 0;
  virtual void add_last_chunks(const Usage& usage, std::vector<Json>& chunks) = 0;

  // What this format sends in a silence, if anything.
  virtual void add_keep_alive(std::vector<Json>& /*chunks*/) {}

  // Each Delta is all of a choice, and they are in order.
  virtual Json whole(const std::vector<Delta>& choices, const Usage& usage) = 0;

  virtual ReplyCosts costs() const { return {}; }

  // As in Reply.
  virtual bool names_events() const = 0;
  virtual Json error_chunk(const std::exception& error) = 0;

  // It is known only once the request has begun, as the weights may change while it waits.
  void set_fingerprint(const std::string& fingerprint) { fingerprint_ = fingerprint; }

 protected:
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  std::string fingerprint_;
};

}  // namespace quire::api
