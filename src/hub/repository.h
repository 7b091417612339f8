// One repository of the hub, and its part of the cache.
#pragma once

#include <filesystem>
#include <string>

#include "hub/hub_client.h"

namespace quire {

bool is_offline();

// It stands at one commit, which at first is the cached one of the revision.
class Repository {
 public:
  Repository(std::string name, std::string revision);

  const std::string& name() const { return name_; }
  const std::string& commit() const { return commit_; }
  const HubClient& hub() const { return hub_; }
  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path snapshot() const { return root_ / "snapshots" / commit_; }

  void go_to(std::string commit) { commit_ = std::move(commit); }
  void go_to_cached_commit() { commit_ = cached_commit(); }
  void remember_commit() const;  // As the revision's.

  bool has(const std::string& file) const { return exists(snapshot() / file); }
  bool is_settled(const std::string& file) const;  // Cached, or known to be absent.

  // Returns whether the commit has the file.
  bool fetch(const std::string& file) const;
  void store(const RemoteFile& remote) const;

 private:
  std::filesystem::path ref() const { return root_ / "refs" / revision_; }
  std::filesystem::path no_exist_marker(const std::string& file) const {
    return root_ / ".no_exist" / commit_ / file;
  }
  std::string cached_commit() const;

  std::string name_;
  std::string revision_;
  HubClient hub_;
  std::filesystem::path root_;
  std::filesystem::path locks_;
  std::string commit_;
};

}  // namespace quire
