#include "hub/hub_url.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <memory>

namespace quire {
namespace {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

// As libcurl reads it, so that the host that is judged is the host that is reached. Empty if there is none.
std::string part_of_url(const std::string& url, CURLUPart part) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  char* found = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_GUESS_SCHEME) != CURLUE_OK ||
      curl_url_get(parsed.get(), part, &found, CURLU_NO_DEFAULT_PORT) != CURLUE_OK) {
    return {};
  }
  std::string text = CurlText(found, curl_free).get();
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

}  // namespace

std::string escape_url_part(const std::string& text) {
  return CurlText(curl_easy_escape(nullptr, text.c_str(), 0), curl_free).get();
}

std::string escape_url_path(const std::string& path) {
  const std::size_t slash = path.find('/');
  if (slash == std::string::npos) return escape_url_part(path);
  return escape_url_part(path.substr(0, slash)) + '/' + escape_url_path(path.substr(slash + 1));
}

std::string origin_of(const std::string& url) {
  const std::string host = part_of_url(url, CURLUPART_HOST);
  if (host.empty()) return {};
  const std::string port = part_of_url(url, CURLUPART_PORT);
  return part_of_url(url, CURLUPART_SCHEME) + "://" + host + (port.empty() ? "" : ':' + port);
}

bool is_on_hub(const std::string& endpoint, const std::string& url) {
  const std::string origin = origin_of(url);
  return !origin.empty() &&
         (origin == origin_of(endpoint) || origin == "https://" + part_of_url(endpoint, CURLUPART_HOST) ||
          origin == "https://huggingface.co" || origin == "https://hf.co");
}

}  // namespace quire
