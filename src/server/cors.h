// Which web pages of other origins a browser lets call the server, as the Fetch standard has it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/http.h"

namespace quire::server {

// In each list, "*" is any.
struct CorsOptions {
  std::vector<std::string> origins;  // Empty turns CORS off.
  std::vector<std::string> methods = {"*"};
  std::vector<std::string> headers = {"*"};
  bool credentials = false;
};

// For the items of those lists. Each fails with what the text must be.
void check_origin(std::string_view text);
void check_http_token(std::string_view text);

// For every response, a preflight's and an error's too.
Headers cors_headers(const CorsOptions& options, const HttpRequest& request);

// Throws StatusError if a page sent the request that is neither the server's own nor allowed. A browser sends
// some POSTs without a preflight, and only hides their answers.
void refuse_foreign_page(const CorsOptions& options, const HttpRequest& request);

// Whether a browser is asking if it may send a request. It sends no key with that.
bool is_preflight(const CorsOptions& options, const HttpRequest& request);

// Throws InvalidRequest, naming the flag that would allow it, if the answer is no.
HttpResponse answer_preflight(const CorsOptions& options, const HttpRequest& request);

}  // namespace quire::server
