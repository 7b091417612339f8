#include "hub/curl_handle.h"

#include <filesystem>

#include "base/environment.h"
#include "base/error.h"

namespace quire {
namespace {

constexpr long kConnectSeconds = 10;

// The path that is built into libcurl is wrong once the library has been moved. Empty if the machine has
// none.
std::string trusted_certificates() {
  if (std::string path = environment("SSL_CERT_FILE"); !path.empty()) return path;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (std::filesystem::exists(path)) return path;
  }
  return {};
}

}  // namespace

CurlHandle::CurlHandle(const std::string& url, std::string name, const std::string& token)
    : handle_(curl_easy_init(), curl_easy_cleanup), name_(std::move(name)) {
  if (!handle_) fail("libcurl could not start");
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "quire");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  if (const std::string path = trusted_certificates(); !path.empty()) set(CURLOPT_CAINFO, path.c_str());
  if (!token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
}

int CurlHandle::status() const {
  long status = 0;
  curl_easy_getinfo(get(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

void CurlHandle::check(CURLcode result) const {
  if (result != CURLE_OK) fail("{}: {}", name_, curl_easy_strerror(result));
}

}  // namespace quire
