#pragma once

#include <string>

namespace quire {

std::string escape_url_part(const std::string& text);
std::string escape_url_path(const std::string& path);  // Its slashes stay.

// SCHEME://HOST in lower case, with the port unless it is the scheme's own. Empty if this is no URL.
std::string origin_of(const std::string& url);

// Whether `url` may be given the token: it is at the endpoint's origin, or it is HTTPS to the endpoint's host
// or to the public hub, to which mirrors redirect for what they lack. A CDN is neither.
bool is_on_hub(const std::string& endpoint, const std::string& url);

}  // namespace quire
