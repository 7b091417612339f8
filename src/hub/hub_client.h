// The Hugging Face hub's HTTP interface to one model. It knows nothing of the cache.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

struct RemoteFile {
  std::string name;
  std::string commit;  // Both are hexadecimal, and so safe as file names.
  std::string etag;
  std::optional<std::int64_t> bytes;
};

struct RemoteListing {
  std::string commit;  // Hexadecimal.
  std::vector<std::string> files;
};

// Takes a piece of a file, and the offset where it belongs.
using PieceSink = std::function<void(std::int64_t, std::string_view)>;

class HubClient {
 public:
  // The token may be empty. It is sent to the endpoint's host and port alone.
  HubClient(std::string endpoint, std::string token, std::string model);

  // Nothing if the hub has no such file.
  std::optional<RemoteFile> find(const std::string& revision, const std::string& name) const;

  // The same, for a model that can run without the answer: it throws soon if the hub is silent.
  std::optional<RemoteFile> probe(const std::string& revision, const std::string& name) const;

  RemoteListing list(const std::string& revision) const;

  // Hands `sink` the file from `first_byte` on, or all of it if the server cannot skip. An exception from
  // `sink` ends the transfer and is passed on.
  void download(const RemoteFile& file, std::int64_t first_byte, const PieceSink& sink) const;

 private:
  std::optional<RemoteFile> find(const std::string& revision, const std::string& name, long seconds) const;
  std::string url_of(const std::string& revision, const std::string& name) const;
  [[noreturn]] void refuse(const std::string& name, int status, std::string_view error_code) const;

  std::string endpoint_;
  std::string token_;
  std::string model_;
};

}  // namespace quire
