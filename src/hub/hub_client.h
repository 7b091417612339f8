// The Hugging Face hub's HTTP interface to one model. It knows nothing of the cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "hub/transfer.h"

namespace quire {

struct RemoteFile {
  std::string name;
  std::string commit;  // Both are hexadecimal, and so safe as file names.
  std::string etag;
  std::optional<std::int64_t> bytes;
};

struct RemoteLookup {
  std::optional<RemoteFile> file;
  bool is_surely_absent = false;  // A bare 404 is not sure: it may be a proxy's, or a mirror's that lags.
};

struct RemoteListing {
  std::string commit;  // Hexadecimal.
  std::vector<std::string> files;
};

struct RevisionNotFound : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Requests follow redirects, and are repeated after a transient failure. Any number of threads may make them.
class HubClient {
 public:
  // The token may be empty. It is sent only where is_on_hub() allows.
  HubClient(std::string endpoint, std::string token, std::string model);

  // Turn it off for a model that can run without the answers: a request then has one short try.
  void set_patient(bool patient) { is_patient_ = patient; }

  RemoteLookup find(const std::string& revision, const std::string& name,
                    const std::stop_token& stop = {}) const;
  RemoteListing list(const std::string& revision) const;
  std::optional<RemoteListing> try_to_list(const std::string& revision) const;  // Not every mirror can.

  // Hands `sink` the file from `first_byte` on. Earlier bytes come too, and perhaps again, if the server
  // cannot skip. An exception from `sink` ends the transfer and is passed on.
  void download(const RemoteFile& file, std::int64_t first_byte, const PieceSink& sink,
                const std::stop_token& stop = {}) const;

 private:
  // `send` makes one request, and returns whether to follow it if it is a redirect. Returns the last.
  std::unique_ptr<Transfer> follow(const std::string& url, const std::stop_token& stop,
                                   const std::function<bool(Transfer&)>& send) const;
  void get(const std::string& url, const std::string& what, std::int64_t first_byte, const PieceSink& sink,
           const std::stop_token& stop) const;
  void with_retries(const std::stop_token& stop, const std::function<void()>& attempt) const;
  std::string url_of(const std::string& revision, const std::string& name) const;
  [[noreturn]] void refuse(const std::string& what, const Transfer& response) const;

  std::string endpoint_;
  std::string token_;
  std::string model_;
  bool is_patient_ = true;
  mutable std::atomic<bool> has_answered_ = false;
};

}  // namespace quire
