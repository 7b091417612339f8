// libcurl's handle for one request, with the options that all of Quire's requests share.
#pragma once

#include <curl/curl.h>

#include <memory>
#include <string>

namespace quire {

class CurlHandle {
 public:
  // Errors call the request `name`. A `token` that is not empty is sent as a bearer token.
  CurlHandle(const std::string& url, std::string name, const std::string& token);

  template <typename Value>
  void set(CURLoption option, Value value) {
    check(curl_easy_setopt(get(), option, value));
  }

  CURL* get() const { return handle_.get(); }
  const std::string& name() const { return name_; }
  int status() const;  // 0 until the response has one.

 private:
  void check(CURLcode result) const;

  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
  std::string name_;
};

}  // namespace quire
