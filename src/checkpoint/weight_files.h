// Which files hold a checkpoint's weights. The hub needs to know too; weights.h opens them.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>

namespace quire {

// Each format has a listing: its only file, its index, or its first shard. These are the ones that can go
// with the folder's config, best first.
std::span<const char* const> weight_listings(const std::filesystem::path& folder);

bool is_weight_listing(const std::string& name);  // Of any of those formats.

// The first of those that is there with all its files. A download that leaves out one format's weights often
// brings its index all the same.
std::optional<std::filesystem::path> find_complete_listing(const std::filesystem::path& folder);

// The files that hold the tensors. Each is a plain name in the listing's folder.
std::set<std::string> listed_weight_files(const std::filesystem::path& listing);

inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr std::array kAdapterFiles{"adapter_model.safetensors", "adapter_model.bin"};  // Best first.

}  // namespace quire
