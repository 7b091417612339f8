#include "checkpoint/weight_files.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "checkpoint/gguf/gguf_weights.h"
#include "checkpoint/meta.h"
#include "checkpoint/quantized/quantized_weights.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/tensor_table.h"
#include "checkpoint/torch_file.h"
#include "model_files/model_files.h"

namespace quire {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::array kTransformersListings = {"model.safetensors", "model.safetensors.index.json",
                                              "pytorch_model.bin", "pytorch_model.bin.index.json"};
constexpr std::array kMetaListings = {kMetaFirstShard};

std::set<std::string> read_index(const fs::path& index) {
  const json map = read_json_object(index)["weight_map"];
  if (!map.is_object() || map.empty()) fail("{}: weight_map is missing or empty", index.string());
  std::set<std::string> names;
  for (const json& file : map) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    const auto is_unfit = [](unsigned char c) { return c == '/' || c < ' '; };
    if (name.empty() || name.starts_with('.') || std::ranges::any_of(name, is_unfit)) {
      fail("{}: weight_map lists {:.120}, which is not a file name", index.string(),
           file.dump(-1, ' ', true));
    }
    names.insert(name);
  }
  return names;
}

[[noreturn]] void refuse_folder(const fs::path& folder) {
  const std::string missing =
      fmt::format("{}: {} is missing", folder.string(), weight_listings(folder).front());
  if (is_present(folder / kMetaFirstShard)) {
    fail("{}, and {} is read only beside a {} and no config.json", missing, kMetaFirstShard, kMetaConfig);
  }
  fail("{}{}; --load-format dummy runs without weights", missing,
       is_meta_folder(folder) ? "" : ", and so are pytorch_model.bin and the index of either");
}

// Reading an incomplete one says which file it lacks.
fs::path choose_listing(const fs::path& folder) {
  if (const auto complete = find_complete_listing(folder)) return *complete;
  for (const char* name : weight_listings(folder)) {
    if (is_present(folder / name)) return folder / name;
  }
  refuse_folder(folder);
}

std::unique_ptr<Weights> open_folder(const fs::path& folder) {
  const fs::path listing = choose_listing(folder);
  if (is_meta_folder(folder)) return open_meta_weights(folder);

  const auto list =
      listing.filename().string().starts_with("pytorch") ? list_torch_tensors : list_safetensors;
  auto table = std::make_unique<TensorTable>(listing, "config.json");
  for (const std::string& file : listed_weight_files(listing)) {
    for (const auto& [name, tensor] : list(folder / file)) table->add(name, {tensor});
  }
  return with_quantization(std::move(table), folder);
}

}  // namespace

std::span<const char* const> weight_listings(const fs::path& folder) {
  if (is_meta_folder(folder)) return kMetaListings;
  return kTransformersListings;
}

bool is_weight_listing(const std::string& name) {
  return name == kMetaFirstShard || std::ranges::count(kTransformersListings, name) > 0;
}

std::optional<fs::path> find_complete_listing(const fs::path& folder) {
  const auto has = [&](const std::string& name) { return fs::exists(folder / name); };
  for (const char* name : weight_listings(folder)) {
    if (has(name) && std::ranges::all_of(listed_weight_files(folder / name), has)) return folder / name;
  }
  return std::nullopt;
}

std::set<std::string> listed_weight_files(const fs::path& listing) {
  if (listing.extension() == ".json") return read_index(listing);
  if (listing.filename() != kMetaFirstShard) return {listing.filename()};
  const std::vector<std::string> parts = describe_meta_shards(listing.parent_path()).files;
  return {parts.begin(), parts.end()};
}

std::unique_ptr<Weights> open_weights(const fs::path& model) {
  return is_gguf(model) ? open_gguf_weights(model) : open_folder(model);
}

}  // namespace quire
