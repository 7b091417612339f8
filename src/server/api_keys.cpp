#include "server/api_keys.h"

#include <openssl/crypto.h>
#include <strings.h>

#include "base/error.h"

namespace quire::server {

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) {
    if (key.empty()) fail("--api-key is empty");
    digests_.push_back(Sha256().add(key).finish());
  }
}

bool ApiKeys::admit(const HttpRequest& request) const {
  if (digests_.empty()) return true;
  constexpr std::string_view kScheme = "Bearer ";
  const std::string authorization = request.header("Authorization");
  const bool is_bearer = strncasecmp(authorization.c_str(), kScheme.data(), kScheme.size()) == 0;
  return (is_bearer && contains(authorization.substr(kScheme.size()))) ||
         contains(request.header("x-api-key"));
}

// Digests are compared, so that the time tells nothing of a key, not even its length.
bool ApiKeys::contains(std::string_view key) const {
  const Digest digest = Sha256().add(key).finish();
  bool found = false;
  for (const Digest& known : digests_)
    found |= CRYPTO_memcmp(digest.data(), known.data(), digest.size()) == 0;
  return found;
}

}  // namespace quire::server
