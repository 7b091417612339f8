// Environment variables. An empty one counts as unset.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace quire {

inline std::string environment(const char* name, const std::string& fallback = {}) {
  const char* value = std::getenv(name);
  return value && *value ? value : fallback;
}

inline std::filesystem::path environment_path(const char* name, const std::filesystem::path& fallback) {
  const std::string path = environment(name, fallback);
  return path.starts_with("~/") ? environment("HOME") + path.substr(1) : path;
}

inline std::filesystem::path cache_home() { return environment_path("XDG_CACHE_HOME", "~/.cache"); }

}  // namespace quire
