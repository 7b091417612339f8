// One repository of the hub, and its part of the cache.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "hub/hub_client.h"

namespace quire {

bool is_offline();

// It stands at one commit, which at first is the cached one of the revision.
class Repository {
 public:
  Repository(std::string name, std::string revision);

  const std::string& name() const { return name_; }
  const std::string& commit() const { return commit_; }
  HubClient& hub() { return hub_; }
  const HubClient& hub() const { return hub_; }
  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path snapshot() const { return root_ / "snapshots" / commit_; }

  void go_to(std::string commit) { commit_ = std::move(commit); }
  void go_to_cached_commit() { commit_ = cached_commit(); }
  void remember_commit() const;  // As the revision's.

  bool has(const std::string& file) const { return exists(snapshot() / file); }
  bool is_settled(const std::string& file) const;  // Cached, recorded as absent, or just now not found.

  // Returns whether the commit has the file.
  bool fetch(const std::string& file);

  // These work on several files at a time. All that are named must exist.
  std::vector<RemoteFile> find_all(const std::vector<std::string>& files) const;
  void store(std::span<const RemoteFile> files) const;

 private:
  std::filesystem::path ref() const { return root_ / "refs" / revision_; }
  std::filesystem::path no_exist_marker(const std::string& file) const {
    return root_ / ".no_exist" / commit_ / file;
  }
  std::filesystem::path unlisted_marker(const std::string& file) const {
    return root_ / ".unlisted" / commit_ / file;
  }
  std::filesystem::path blob_of(const RemoteFile& file) const { return root_ / "blobs" / file.etag; }
  std::string cached_commit() const;
  const std::optional<RemoteListing>& listing();  // Of the commit, if the hub gives one.
  void link(const RemoteFile& file) const;

  std::string name_;
  std::string revision_;
  HubClient hub_;
  std::filesystem::path root_;
  std::filesystem::path locks_;
  std::string commit_;
  std::map<std::string, std::optional<RemoteListing>> listings_;  // By commit.
  std::set<std::filesystem::path> not_found_;  // In snapshots: those that there is no ground to mark.
};

}  // namespace quire
