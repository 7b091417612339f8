#include "server/admin_folder.h"

#include <algorithm>
#include <climits>

#include "serving/errors.h"

namespace quire::server {
namespace {

namespace fs = std::filesystem;

bool is_below(const fs::path& root, const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  return !error && std::ranges::mismatch(root, real).in1 == root.end();
}

[[noreturn]] void forbid(const Field& field, std::string_view why) {
  throw serving::StatusError(403, fmt::format("'{}' {}.", field.path(), why), field.path(),
                             "outside_admin_root");
}

}  // namespace

fs::path folder_below(const std::optional<fs::path>& root, const Field& field) {
  const auto text = field.as<std::string>();
  field.expect(!text.empty() && text.size() < PATH_MAX && text.find('\0') == std::string::npos, "a path");
  if (!root) forbid(field, "cannot be read, as the server was started without --admin-root");
  // Without "..", no part that is missing can be stepped over on the way to a link.
  const fs::path path = (*root / text).lexically_normal();
  if (!is_below(*root, path)) forbid(field, "must be below --admin-root");
  if (!fs::is_directory(path)) field.refuse("names {:?}, which is not a folder", path.string());

  // A checkpoint reads the files of its folder, and a sentence-transformers module those of a subfolder.
  for (auto entry = fs::recursive_directory_iterator(path, fs::directory_options::skip_permission_denied);
       entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry.depth() > 0) entry.disable_recursion_pending();
    if (!entry->is_symlink() || is_below(*root, entry->path())) continue;
    forbid(field, fmt::format("has the link {:?}, which leads out of --admin-root", entry->path().string()));
  }
  return path;
}

}  // namespace quire::server
