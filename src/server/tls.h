#pragma once

#include <openssl/ssl.h>

#include <filesystem>
#include <memory>

namespace quire::server {

using TlsContext = std::shared_ptr<SSL_CTX>;

// Both files are PEM, and may be the same. Fails, naming the flag, if one is unfit.
TlsContext load_tls(const std::filesystem::path& certificates, const std::filesystem::path& key);

}  // namespace quire::server
