#include "server/tls.h"

#include <openssl/err.h>

#include <system_error>

#include "base/error.h"

namespace quire::server {
namespace {

std::string first_openssl_error() {
  const unsigned long error = ERR_get_error();
  if (ERR_SYSTEM_ERROR(error)) return std::generic_category().message(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason ? reason : "unknown error";
}

}  // namespace

TlsContext load_tls(const std::filesystem::path& certificates, const std::filesystem::path& key) {
  const TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) fail("cannot start TLS: {}", first_openssl_error());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // HTTP has its own framing, so a close without TLS's farewell is a plain hang-up.
  SSL_CTX_set_options(context.get(), SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
  // OpenSSL would ask for a password on the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });

  if (SSL_CTX_use_certificate_chain_file(context.get(), certificates.c_str()) != 1) {
    fail("--ssl-certfile {} must hold certificates in PEM: {}", certificates.string(), first_openssl_error());
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    fail("--ssl-keyfile {} must hold the certificate's key, in PEM and without a password: {}", key.string(),
         first_openssl_error());
  }
  return context;
}

}  // namespace quire::server
