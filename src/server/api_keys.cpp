#include "server/api_keys.h"

#include <openssl/crypto.h>
#include <strings.h>

#include "base/error.h"

namespace quire::server {

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) {
    if (key.empty()) fail("--api-key is empty");
    digests_.push_back(Sha256().add(as_received(key)).finish());
  }
}

std::optional<std::size_t> ApiKeys::identify(const HttpRequest& request) const {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string authorization = request.header("Authorization");
  if (strncasecmp(authorization.c_str(), kScheme.data(), kScheme.size()) == 0) {
    if (const auto key = find(authorization.substr(kScheme.size()))) return key;
  }
  return find(request.header("x-api-key"));
}

// Digests are compared, and all of them, so that the time tells nothing of a key, not even its length.
std::optional<std::size_t> ApiKeys::find(std::string_view key) const {
  const Digest digest = Sha256().add(key).finish();
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < digests_.size(); ++i) {
    if (CRYPTO_memcmp(digest.data(), digests_[i].data(), digest.size()) == 0) found = i;
  }
  return found;
}

}  // namespace quire::server
