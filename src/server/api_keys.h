#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "server/http.h"

namespace quire::server {

class ApiKeys {
 public:
  explicit ApiKeys(const std::vector<std::string>& keys);

  // Which key is the bearer token, as OpenAI's clients send it, or else x-api-key, as Anthropic's do. Either
  // is enough, since a client may fill the other with a placeholder.
  std::optional<std::size_t> identify(const HttpRequest& request) const;

  std::string tenant_of(std::size_t key) const { return to_hex(digests_[key]); }

 private:
  std::optional<std::size_t> find(std::string_view key) const;

  std::vector<Digest> digests_;
};

}  // namespace quire::server
