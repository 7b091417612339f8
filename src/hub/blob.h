// Writes files of the hub cache, beside other processes of Quire and of huggingface_hub.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "base/descriptor.h"
#include "hub/hub_client.h"

namespace quire {

// The lock that huggingface_hub takes, held for the object's life or the process's.
class FileLock {
 public:
  // `what` is named in the log if there is a wait.
  FileLock(const std::filesystem::path& path, const std::string& what);

 private:
  std::optional<Descriptor> file_;
};

// The bytes of the blob that an interrupted download has left.
std::int64_t partial_bytes(const std::filesystem::path& blob);

// The caller holds the blob's lock. The blob appears only when it is whole and matches its checksum. Until
// then its bytes are in BLOB.incomplete, from which a later call resumes. `advance` is told of each gain.
void download_blob(const HubClient& hub, const RemoteFile& remote, const std::filesystem::path& blob,
                   const std::function<void(std::int64_t)>& advance, const std::stop_token& stop);

}  // namespace quire
