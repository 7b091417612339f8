#pragma once

#include <filesystem>
#include <string>

#include "base/environment.h"

namespace quire {

// For CURLOPT_CAINFO: the path that is built into libcurl is wrong once the library has been moved. Empty if
// the machine has none.
inline std::string trusted_certificates() {
  if (std::string path = environment("SSL_CERT_FILE"); !path.empty()) return path;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (std::filesystem::exists(path)) return path;
  }
  return {};
}

}  // namespace quire
