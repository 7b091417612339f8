#include "base/files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace quire {
namespace {

nlohmann::json parse_file(const std::filesystem::path& path, nlohmann::json (*parse_text)(std::string_view)) {
  const std::string text = read_file(path);
  try {
    return parse_text(text);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace

bool is_present(const std::filesystem::path& path) {
  if (exists(path)) return true;
  if (is_symlink(path)) fail("{}: a broken link to {}", path.string(), read_symlink(path).string());
  return false;
}

bool is_plain_path(const std::string& text) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || (c && std::strchr("-_./+", c)); };
  const std::string enclosed = '/' + text + '/';
  return std::ranges::all_of(text, is_plain) && enclosed.find("//") == std::string::npos &&
         enclosed.find("/.") == std::string::npos;
}

std::string read_file(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail("{}: {}", path.string(), std::strerror(errno));
  std::string bytes;
  std::array<char, 1 << 16> chunk;
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    bytes.append(chunk.data(), count);
    if (std::ssize(bytes) > kMaxWholeFileBytes) {
      fail("{}: larger than the limit of {} MiB", path.string(), kMaxWholeFileBytes >> 20);
    }
  }
  if (std::ferror(file.get())) fail("{}: {}", path.string(), std::strerror(errno));
  return bytes;
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  return parse_file(path, parse_json_object<nlohmann::json>);
}

nlohmann::json read_json(const std::filesystem::path& path) { return parse_file(path, parse_json); }

}  // namespace quire
