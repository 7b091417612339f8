#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace quire {

// The limit on a file that is read whole. The largest tokenizer.json files are about 35 MB.
inline constexpr std::int64_t kMaxWholeFileBytes = std::int64_t{256} << 20;

// For a file that may be absent. A broken link, as a copied hub snapshot has, is an error instead.
bool is_present(const std::filesystem::path& path);

// Whether the text is names joined by single slashes, none of which could lead out of a folder.
bool is_plain_path(const std::string& text);

// Each of these fails with "PATH: cause".
std::string read_file(const std::filesystem::path& path);
nlohmann::json read_json_object(const std::filesystem::path& path);
nlohmann::json read_json(const std::filesystem::path& path);  // Of any type.

}  // namespace quire
