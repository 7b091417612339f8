#pragma once

#include <string>
#include <vector>

#include "base/sha256.h"
#include "server/http.h"

namespace quire::server {

class ApiKeys {
 public:
  // With no keys, every request is admitted.
  explicit ApiKeys(const std::vector<std::string>& keys);

  // Whether a key is the bearer token, as OpenAI's clients send it, or x-api-key, as Anthropic's do. Either
  // is enough, since a client may fill the other with a placeholder.
  bool admit(const HttpRequest& request) const;

 private:
  bool contains(std::string_view key) const;

  std::vector<Digest> digests_;
};

}  // namespace quire::server
