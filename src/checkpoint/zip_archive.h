#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

struct zip;

namespace quire {

// Finds the members of an uncompressed zip file, so that they can be read in place. Errors give the cause
// without the path.
class ZipArchive {
 public:
  // It lies within the file.
  struct Member {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  explicit ZipArchive(const std::filesystem::path& path);

  std::string first_name() const;
  std::optional<Member> find(const std::string& name);

 private:
  std::uint64_t file_bytes_;
  std::FILE* stream_;  // The archive owns it.
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

}  // namespace quire
