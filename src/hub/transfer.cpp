#include "hub/transfer.h"

#include <algorithm>
#include <array>

#include "base/certificates.h"
#include "base/error.h"

namespace quire {
namespace {

constexpr int kPartialContent = 206;
constexpr long kConnectSeconds = 10;
constexpr std::size_t kMaxErrorBodyBytes = 1 << 16;

constexpr std::array kUnreachableCodes{CURLE_COULDNT_RESOLVE_PROXY, CURLE_COULDNT_RESOLVE_HOST,
                                       CURLE_COULDNT_CONNECT};
// A connection that broke or stalled. A certificate that is refused, by contrast, will be refused again.
constexpr std::array kDroppedCodes{
    CURLE_OPERATION_TIMEDOUT, CURLE_SSL_CONNECT_ERROR, CURLE_SEND_ERROR, CURLE_RECV_ERROR,
    CURLE_GOT_NOTHING,        CURLE_PARTIAL_FILE,      CURLE_HTTP2,      CURLE_HTTP2_STREAM};

// The query of a CDN's address is a credential.
std::string_view without_query(std::string_view url) { return url.substr(0, url.find('?')); }

}  // namespace

template <typename Value>
void Transfer::set(CURLoption option, Value value) {
  const CURLcode result = curl_easy_setopt(handle_.get(), option, value);
  if (result != CURLE_OK) fail("{}: {}", without_query(url_), curl_easy_strerror(result));
}

Transfer::Transfer(std::string url, TransferOptions options)
    : handle_(curl_easy_init(), curl_easy_cleanup), url_(std::move(url)), options_(std::move(options)) {
  if (!handle_) fail("libcurl could not start");
  set(CURLOPT_URL, url_.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "quire");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, options_.stalled_seconds);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::is_stopped);
  set(CURLOPT_XFERINFODATA, this);
  if (const std::string bundle = trusted_certificates(); !bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
  if (!options_.token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, options_.token.c_str());
  }
}

void Transfer::head() {
  set(CURLOPT_TIMEOUT, options_.stalled_seconds);
  set(CURLOPT_NOBODY, 1L);
  perform();
}

void Transfer::get(std::int64_t first_byte, const PieceSink& sink) {
  sink_ = sink;
  first_byte_ = first_byte;
  if (first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", first_byte).c_str());
  set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
  set(CURLOPT_WRITEDATA, this);
  perform();
}

int Transfer::status() const {
  long status = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string Transfer::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

std::string Transfer::redirect_url() const {
  const char* url = nullptr;
  curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &url);
  return url ? url : "";
}

void Transfer::perform() {
  const CURLcode result = curl_easy_perform(handle_.get());
  if (sink_error_) std::rethrow_exception(sink_error_);
  if (result == CURLE_OK || status() >= 400) return;  // A refusal stands without the rest of its body.

  const std::string message =
      fmt::format("cannot download {}: {}", without_query(url_), curl_easy_strerror(result));
  long proxy_status = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_HTTP_CONNECTCODE, &proxy_status);
  if (proxy_status >= 400 && !is_transient_status(proxy_status)) {
    fail("{}: the proxy answers HTTP {}", message, proxy_status);
  }
  if (std::ranges::count(kUnreachableCodes, result) > 0) throw UnreachableError(message);
  if (std::ranges::count(kDroppedCodes, result) > 0) throw TransientError(message);
  fail("{}", message);
}

// Exceptions must not pass through libcurl.
std::size_t Transfer::receive(const char* data, std::size_t, std::size_t bytes, void* self) {
  auto& transfer = *static_cast<Transfer*>(self);
  try {
    if (transfer.status() >= 300) {
      const bool has_room = transfer.error_body_.append(data, bytes).size() <= kMaxErrorBodyBytes;
      return has_room ? bytes : CURL_WRITEFUNC_ERROR;
    }
    const std::int64_t start = transfer.status() == kPartialContent ? transfer.first_byte_ : 0;
    transfer.sink_(start + transfer.received_bytes_, {data, bytes});
    transfer.received_bytes_ += bytes;
    return bytes;
  } catch (...) {
    transfer.sink_error_ = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

int Transfer::is_stopped(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return static_cast<Transfer*>(self)->options_.stop.stop_requested();
}

}  // namespace quire
