#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <string_view>

#include "base/error.h"

namespace quire {

// An open file. `flags` are those of open(2).
class Descriptor {
 public:
  Descriptor(std::filesystem::path path, int flags)
      : path_(std::move(path)), number_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    check(number_ >= 0);
  }

  // Takes over `number`. The name is for messages.
  static Descriptor adopt(int number, const char* name) { return {Adopted{}, name, number}; }

  // A copy of a descriptor such as standard input's.
  static Descriptor duplicate(int number, const char* name) { return adopt(dup(number), name); }

  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  const std::filesystem::path& path() const { return path_; }
  int number() const { return number_; }

  // Fails with the path and errno unless a system call on this file succeeded.
  void check(bool succeeded) const {
    if (!succeeded) fail("{}: {}", path_.string(), std::strerror(errno));
  }

  struct stat status() const {
    struct stat result = {};
    check(fstat(number_, &result) == 0);
    return result;
  }

  void write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(number_, bytes.data(), bytes.size());
      check(count >= 0);
      bytes.remove_prefix(count);
    }
  }

 private:
  struct Adopted {};
  Descriptor(Adopted, const char* name, int number) : path_(name), number_(number) { check(number_ >= 0); }

  std::filesystem::path path_;
  int number_;
};

}  // namespace quire
