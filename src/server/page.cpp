#include "server/page.h"

#include <algorithm>

namespace quire::server {
namespace {

using namespace std::string_view_literals;

struct Entry {
  std::string_view path;
  PageFile file;
};

constexpr auto kEntries = std::to_array<Entry>({
#include "page_files.inc"
});

}  // namespace

std::optional<PageFile> find_page_file(std::string_view path) {
  const auto* entry = std::ranges::find(kEntries, path, &Entry::path);
  if (entry == kEntries.end()) return std::nullopt;
  return entry->file;
}

}  // namespace quire::server
