#include "hub/transfer.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace quire {
namespace {

constexpr int kPartialContent = 206;
constexpr std::size_t kMaxErrorBodyBytes = 1 << 16;

constexpr std::array kUnreachableCodes{CURLE_COULDNT_RESOLVE_PROXY, CURLE_COULDNT_RESOLVE_HOST,
                                       CURLE_COULDNT_CONNECT};
// A connection that broke or stalled. A certificate that is refused, by contrast, will be refused again.
constexpr std::array kDroppedCodes{
    CURLE_OPERATION_TIMEDOUT, CURLE_SSL_CONNECT_ERROR, CURLE_SEND_ERROR, CURLE_RECV_ERROR,
    CURLE_GOT_NOTHING,        CURLE_PARTIAL_FILE,      CURLE_HTTP2,      CURLE_HTTP2_STREAM};

// The query of a CDN's address is a credential.
std::string without_query(const std::string& url) { return url.substr(0, url.find('?')); }

}  // namespace

Transfer::Transfer(std::string url, TransferOptions options)
    : handle_(url, without_query(url), options.token), url_(std::move(url)), options_(std::move(options)) {
  handle_.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  handle_.set(CURLOPT_LOW_SPEED_TIME, options_.stalled_seconds);
  handle_.set(CURLOPT_NOPROGRESS, 0L);
  handle_.set(CURLOPT_XFERINFOFUNCTION, &Transfer::is_stopped);
  handle_.set(CURLOPT_XFERINFODATA, this);
}

void Transfer::head() {
  handle_.set(CURLOPT_TIMEOUT, options_.stalled_seconds);
  handle_.set(CURLOPT_NOBODY, 1L);
  perform();
}

void Transfer::get(std::int64_t first_byte, const PieceSink& sink) {
  sink_ = sink;
  first_byte_ = first_byte;
  if (first_byte > 0) handle_.set(CURLOPT_RANGE, fmt::format("{}-", first_byte).c_str());
  handle_.set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
  handle_.set(CURLOPT_WRITEDATA, this);
  perform();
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
      fmt::format("cannot download {}: {}", handle_.name(), curl_easy_strerror(result));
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
