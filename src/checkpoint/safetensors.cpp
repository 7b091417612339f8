// A safetensors file is a little-endian 64-bit length, a JSON header of that length, and the tensors' bytes.
// The header maps each name to {"dtype", "shape", "data_offsets": [begin, end]}, counted from its own end.
#include "checkpoint/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/json.h"

namespace quire {
namespace {

using nlohmann::json;

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

std::string read_header(const Descriptor& file) {
  const std::string path = file.path().string();
  std::uint64_t length = 0;
  const std::string start = read_at(file, 0, sizeof length);
  if (start.size() < sizeof length) fail("{}: the file is cut short at {} bytes", path, start.size());
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kMaxHeaderBytes) fail("{}: not a safetensors file", path);
  std::string header = read_at(file, sizeof length, length);
  if (header.size() < length) fail("{}: the file is cut short, within its header", path);
  return header;
}

std::optional<Sizes> sizes_at(const json& fields, const char* key) {
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() || !std::ranges::all_of(*list, &json::is_number_unsigned)) {
    return std::nullopt;
  }
  return list->get<Sizes>();
}

}  // namespace

StoredTensors list_safetensors(const std::filesystem::path& path) {
  const std::shared_ptr<const Descriptor> file = open_weight_file(path);
  const std::string text = read_header(*file);
  json header;
  try {
    header = parse_json_object<json>(text);
  } catch (const std::runtime_error& error) {
    fail("{}: damaged header: {}", path.string(), error.what());
  }
  header.erase("__metadata__");

  const std::uint64_t data_start = sizeof(std::uint64_t) + text.size();
  const std::uint64_t data_bytes = file_size(path) - data_start;
  std::uint64_t needed_bytes = 0;
  StoredTensors tensors;
  for (const auto& [name, fields] : header.items()) {
    const auto shape = sizes_at(fields, "shape");
    const auto range = sizes_at(fields, "data_offsets");
    if (!shape || !range || range->size() != 2 || range->front() > range->back() ||
        !fields["dtype"].is_string()) {
      fail("{}: damaged header: tensor {:?} has no valid dtype, shape and data_offsets", path.string(), name);
    }
    needed_bytes = std::max(needed_bytes, range->back());
    tensors[name] = {.file = file,
                     .dtype = fields["dtype"],
                     .shape = *shape,
                     .offset = data_start + range->front(),
                     .bytes = range->back() - range->front()};
  }
  if (needed_bytes > data_bytes) {
    const auto first_cut = std::ranges::min_element(tensors, {}, [&](const auto& named) {
      const StoredTensor& tensor = named.second;
      return std::pair(tensor.offset - data_start + tensor.bytes <= data_bytes, tensor.offset);
    });
    fail("{}: the file is cut short: its last {} bytes are missing, from tensor {:?} on", path.string(),
         needed_bytes - data_bytes, first_cut->first);
  }
  return tensors;
}

}  // namespace quire
