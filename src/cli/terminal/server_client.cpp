// A model in a running server, over HTTP.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/field.h"
#include "cli/terminal/interrupt.h"
#include "cli/terminal/model_client.h"
#include "hub/curl_handle.h"

namespace quire::cli {
namespace {

constexpr std::size_t kMaxUnreadBytes = std::size_t{256} << 20;

// One request. Destroying it closes the connection, at which the server cancels its work.
class HttpRequest {
 public:
  // Without a body it is a GET.
  HttpRequest(const std::string& url, const std::string& key, const std::string& body)
      : easy_(url, url, key) {
    easy_.set(CURLOPT_TCP_KEEPALIVE, 1L);
    // A proxy's loopback address is not this machine's.
    const std::string direct = environment("no_proxy", environment("NO_PROXY"));
    if (direct != "*") easy_.set(CURLOPT_NOPROXY, ("localhost,127.0.0.0/8,::1," + direct).c_str());
    if (!body.empty()) {
      easy_.set(CURLOPT_HTTPHEADER, headers_.get());
      easy_.set(CURLOPT_COPYPOSTFIELDS, body.c_str());
    }
    easy_.set(CURLOPT_WRITEFUNCTION, &HttpRequest::receive);
    easy_.set(CURLOPT_WRITEDATA, &unread);
    curl_multi_add_handle(multi_.get(), easy_.get());
  }
  HttpRequest(const HttpRequest&) = delete;
  HttpRequest& operator=(const HttpRequest&) = delete;
  ~HttpRequest() { curl_multi_remove_handle(multi_.get(), easy_.get()); }

  // Waits a moment for more of the body. Returns false once it has ended, well or not.
  bool advance() {
    InterruptGuard::check();
    int running = 0;
    curl_multi_poll(multi_.get(), nullptr, 0, kInterruptLatency.count(), nullptr);
    curl_multi_perform(multi_.get(), &running);
    return running > 0;
  }

  // After the end.
  void check_transfer() {
    int queued = 0;
    const CURLMsg* message = curl_multi_info_read(multi_.get(), &queued);
    const CURLcode result = message ? message->data.result : CURLE_FAILED_INIT;
    if (result == CURLE_OK) return;
    const char* hint = result == CURLE_COULDNT_CONNECT ? "; is `quire serve` running there?" : "";
    throw ServerError(fmt::format("{}: {}{}", easy_.name(), curl_easy_strerror(result), hint));
  }

  int status() const { return easy_.status(); }

  std::string unread;  // Of the body.

 private:
  static std::size_t receive(const char* data, std::size_t, std::size_t bytes, void* target) {
    auto& text = *static_cast<std::string*>(target);
    return text.append(data, bytes).size() > kMaxUnreadBytes ? 0 : bytes;
  }

  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all};
  CurlHandle easy_;
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
};

// Users give either the server's address or the base URL of OpenAI's clients.
std::string root_of(std::string url) {
  if (url.find("://") == std::string::npos) url.insert(0, "http://");
  while (url.ends_with('/')) url.pop_back();
  if (url.ends_with("/v1")) url.erase(url.rfind('/'));
  return url;
}

// OpenAI's message, or else the start of whatever came.
std::string message_in(const std::string& body) {
  const Json::json_pointer place("/error/message");
  try {
    return parse_json_object<Json>(body).at(place).get<std::string>();
  } catch (const std::exception&) {
    return body.substr(0, 200);
  }
}

class ServerClient final : public ModelClient {
 public:
  explicit ServerClient(const Options& options)
      : root_(root_of(*options.url)),
        key_(options.server.api_keys.empty() ? environment("QUIRE_CLIENT_KEY") : options.server.api_keys[0]) {
    if (std::ranges::any_of(key_, [](unsigned char c) { return c < ' '; }))
      fail("the API key has a control character, such as a line break");
    const Json models = fetch("/v1/models", "");
    card_ = choose_card(Field(models, refuse_in_file(root_ + "/v1/models"))["data"], options);
  }

  const Card& card() const override { return card_; }

  void post(const std::string& path, const Json& body, const Sink& sink) override {
    if (!body.value("stream", false)) return sink(fetch(path, to_text(body)));
    HttpRequest request(root_ + path, key_, to_text(body));
    for (bool is_open = true; is_open;) {
      is_open = request.advance();
      if (request.status() == 200 && read_events(request.unread, sink)) return;
    }
    check(request, path);
    throw ServerError(fmt::format("{} ended its stream before the answer was whole", root_));
  }

 private:
  Card choose_card(const Field& cards, const Options& options) const {
    const std::string wanted = options.model.names().front();
    Words names;
    for (const Field& card : cards.items()) {
      if (card["task"].value_or<std::string>("generate") != "generate") continue;
      names.push_back(card["id"].as<std::string>());
      if (!options.names_model || names.back() == wanted)
        return {names.back(), card["max_model_len"].optional<int>()};
    }
    if (names.empty()) fail("{} has no model that generates text", root_);
    fail("{} has no model {:?} that generates text; it has {}", root_, wanted, fmt::join(names, ", "));
  }

  Json fetch(const std::string& path, const std::string& body) const {
    HttpRequest request(root_ + path, key_, body);
    while (request.advance()) {
    }
    check(request, path);
    return parse(request.unread);
  }

  void check(HttpRequest& request, const std::string& path) const {
    request.check_transfer();
    const int status = request.status();
    if (status == 200) return;
    if (status == 401) {
      throw ServerError(fmt::format("{} {}: give one with --api-key or in QUIRE_CLIENT_KEY", root_,
                                    key_.empty() ? "needs an API key" : "does not know that API key"));
    }
    const std::string message = message_in(request.unread);
    if (status == 400 || status == 413) throw InvalidRequest("", message);
    throw ServerError(fmt::format("{}{} answers HTTP {}: {}", root_, path, status, message));
  }

  Json parse(std::string_view text) const {
    try {
      return parse_json_object<Json>(text);
    } catch (const std::runtime_error& error) {
      throw ServerError(fmt::format("{} does not answer as OpenAI's API does: {}", root_, error.what()));
    }
  }

  // Takes the whole lines out of `unread`, and returns whether the stream has ended.
  bool read_events(std::string& unread, const Sink& sink) const {
    constexpr std::string_view kData = "data:";
    std::size_t start = 0;
    for (std::size_t end = 0; (end = unread.find('\n', start)) != std::string::npos; start = end + 1) {
      const std::string line = unread.substr(start, end - start);
      if (!line.starts_with(kData)) continue;
      const std::string data = line.substr(kData.size());
      if (data.starts_with("[DONE]") || data.starts_with(" [DONE]")) return true;
      const Json chunk = parse(data);
      if (chunk.contains("error")) throw ServerError(fmt::format("{}: {}", root_, message_in(data)));
      sink(chunk);
    }
    unread.erase(0, start);
    return false;
  }

  std::string root_;
  std::string key_;
  Card card_;
};

}  // namespace

std::unique_ptr<ModelClient> connect_to_server(const Options& options) {
  return std::make_unique<ServerClient>(options);
}

}  // namespace quire::cli
