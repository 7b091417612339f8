#include "hub/hub_client.h"

#include <curl/curl.h>

#include <charconv>
#include <exception>
#include <filesystem>
#include <memory>

#include "base/environment.h"
#include "base/error.h"
#include "base/field.h"

namespace quire {
namespace {

constexpr int kPartialContent = 206;
constexpr std::size_t kMaxListingBytes = 32 << 20;  // The hub allows 100,000 files.
constexpr long kMaxRedirects = 10;
constexpr long kConnectSeconds = 10;
constexpr long kStalledSeconds = 60;
constexpr long kProbeSeconds = 10;  // As huggingface_hub waits before it turns to its cache.

// The path that is built into libcurl is wrong once the library has been moved. Empty if there is none.
std::string certificate_bundle() {
  if (std::string path = environment("SSL_CERT_FILE"); !path.empty()) return path;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (std::filesystem::exists(path)) return path;
  }
  return {};
}

std::string escape(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  return escaped.get();
}

std::string escape_path(const std::string& path) {
  const std::size_t slash = path.find('/');
  if (slash == std::string::npos) return escape(path);
  return escape(path.substr(0, slash)) + '/' + escape_path(path.substr(slash + 1));
}

bool is_hexadecimal(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

class Transfer {
 public:
  Transfer(std::string url, const std::string& token)
      : handle_(curl_easy_init(), curl_easy_cleanup), url_(std::move(url)) {
    if (!handle_) fail("libcurl could not start");
    set(CURLOPT_URL, url_.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "quire");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kStalledSeconds);
    if (const std::string bundle = certificate_bundle(); !bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
    if (!token.empty()) {
      // libcurl drops these credentials at a redirect to another host, port or scheme.
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, token.c_str());
    }
  }

  // Each of these returns the HTTP status.
  int head(long seconds) {
    set(CURLOPT_TIMEOUT, seconds);
    set(CURLOPT_NOBODY, 1L);
    return perform();
  }
  int get(std::int64_t first_byte, const PieceSink& sink) {
    sink_ = sink;
    first_byte_ = first_byte;
    if (first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", first_byte).c_str());
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxRedirects);
    set(CURLOPT_FAILONERROR, 1L);  // Keeps an error page from the sink.
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
    set(CURLOPT_WRITEDATA, this);
    return perform();
  }

  // Empty if the response has none of that name.
  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                           : "";
  }

  std::string redirect_url() const {
    const char* url = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &url);
    return url ? url : "";
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    const CURLcode result = curl_easy_setopt(handle_.get(), option, value);
    if (result != CURLE_OK) fail("{}: {}", url_, curl_easy_strerror(result));
  }

  int perform() {
    const CURLcode result = curl_easy_perform(handle_.get());
    if (sink_error_) std::rethrow_exception(sink_error_);
    if (result != CURLE_OK && result != CURLE_HTTP_RETURNED_ERROR) {
      fail("cannot download {}: {}", url_, curl_easy_strerror(result));
    }
    return status();
  }

  int status() const {
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  // Exceptions must not pass through libcurl.
  static std::size_t receive(const char* data, std::size_t, std::size_t bytes, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      const std::int64_t start = transfer.status() == kPartialContent ? transfer.first_byte_ : 0;
      transfer.sink_(start + transfer.received_bytes_, {data, bytes});
      transfer.received_bytes_ += bytes;
      return bytes;
    } catch (...) {
      transfer.sink_error_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
  std::string url_;
  PieceSink sink_;
  std::int64_t first_byte_ = 0;
  std::int64_t received_bytes_ = 0;
  std::exception_ptr sink_error_;
};

// A large file is a redirect to a CDN, and the hub describes it in the X-Linked headers of that redirect.
RemoteFile describe(const std::string& name, const Transfer& response, bool redirected) {
  RemoteFile file{
      .name = name, .commit = response.header("X-Repo-Commit"), .etag = response.header("X-Linked-Etag")};
  if (file.etag.empty()) file.etag = response.header("ETag");
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');

  const std::string size = response.header(redirected ? "X-Linked-Size" : "Content-Length");
  if (std::int64_t bytes = 0;
      std::from_chars(size.data(), size.data() + size.size(), bytes).ec == std::errc()) {
    file.bytes = bytes;
  }
  return file;
}

}  // namespace

HubClient::HubClient(std::string endpoint, std::string token, std::string model)
    : endpoint_(std::move(endpoint)), token_(std::move(token)), model_(std::move(model)) {
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
}

std::optional<RemoteFile> HubClient::find(const std::string& revision, const std::string& name) const {
  return find(revision, name, kStalledSeconds);
}

std::optional<RemoteFile> HubClient::probe(const std::string& revision, const std::string& name) const {
  return find(revision, name, kProbeSeconds);
}

std::optional<RemoteFile> HubClient::find(const std::string& revision, const std::string& name,
                                          long seconds) const {
  // Redirects within the hub, as for a renamed model, are followed.
  std::string url = url_of(revision, name);
  for (int hop = 0; hop < kMaxRedirects; ++hop) {
    Transfer transfer(url, token_);
    const int status = transfer.head(seconds);
    if (status == 404) return std::nullopt;
    if (status >= 400) refuse(name, status, transfer.header("X-Error-Code"));
    url = transfer.redirect_url();
    if (url.starts_with(endpoint_ + '/') && transfer.header("X-Linked-Size").empty()) continue;

    RemoteFile file = describe(name, transfer, status >= 300);
    if (!is_hexadecimal(file.commit) || !is_hexadecimal(file.etag)) {
      fail("{} does not answer as a Hugging Face hub: {} has no valid X-Repo-Commit and ETag", endpoint_,
           name);
    }
    return file;
  }
  fail("cannot download {}: too many redirects", url_of(revision, name));
}

RemoteListing HubClient::list(const std::string& revision) const {
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", endpoint_, model_, escape(revision));
  Transfer transfer(url, token_);
  std::string text;
  const int status = transfer.get(0, [&](std::int64_t, std::string_view piece) {
    if (text.append(piece).size() > kMaxListingBytes) fail("{}: longer than {} bytes", url, kMaxListingBytes);
  });
  if (status != 200) refuse("revision " + revision, status, transfer.header("X-Error-Code"));
  const auto refuse_answer = [&](const auto&...) {
    fail("{} does not answer as a Hugging Face hub: it has no valid list of files", endpoint_);
  };
  nlohmann::json parsed;
  try {
    parsed = parse_json_object<nlohmann::json>(text);
  } catch (const std::runtime_error&) {
    refuse_answer();
  }
  const Field answer(Json(parsed), refuse_answer);
  RemoteListing listing{answer["sha"].as<std::string>()};
  if (!is_hexadecimal(listing.commit)) refuse_answer();
  for (const Field& file : answer["siblings"].items())
    listing.files.push_back(file["rfilename"].as<std::string>());
  return listing;
}

void HubClient::download(const RemoteFile& file, std::int64_t first_byte, const PieceSink& sink) const {
  Transfer transfer(url_of(file.commit, file.name), token_);
  const int status = transfer.get(first_byte, sink);
  if (status != 200 && status != kPartialContent) refuse(file.name, status, transfer.header("X-Error-Code"));
}

std::string HubClient::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, model_, escape(revision), escape_path(name));
}

// The hub gives 401 for a model that does not exist too, so as to hide the private ones.
void HubClient::refuse(const std::string& name, int status, std::string_view error_code) const {
  if (error_code == "GatedRepo") {
    const std::string gated =
        fmt::format("the hub's {0} is gated: ask for access at {1}/{0}", model_, endpoint_);
    if (!token_.empty()) {
      fail("{}; your token (HF_TOKEN, or from `hf auth login`) has not been granted access", gated);
    }
    fail("{}, then set HF_TOKEN to a token from {}/settings/tokens, or run `hf auth login`", gated,
         endpoint_);
  }
  const std::string answer = fmt::format("{} answers HTTP {} for {} of {}", endpoint_, status, name, model_);
  if (status != 401 && status != 403) fail("{}", answer);
  fail("{}; check the name, and for a gated or private model {}", answer,
       token_.empty() ? "set HF_TOKEN" : "that your token (HF_TOKEN) has been granted access");
}

}  // namespace quire
