// The targets safetensors and pickle. Each takes a whole file, or else just the part that describes the
// tensors and builds a file around it, since few mutations leave the lengths in a container right.
#include "checkpoint/weights.h"

#include <algorithm>

#include "checkpoint/safetensors.h"
#include "checkpoint/torch_file.h"
#include "tests/fuzz/harness.h"

namespace quire::fuzz {
namespace {

const std::string kTensorBytes(256, '\1');

// Its low bytes, little-endian.
std::string raw(std::uint64_t number, std::size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

// Uncompressed, and without checksums, which Quire does not read.
std::string zipped(const std::map<std::string, std::string_view>& members) {
  std::string body;
  std::string listing;
  for (const auto& [name, bytes] : members) {
    const std::string sizes = raw(bytes.size(), 4) + raw(bytes.size(), 4) + raw(name.size(), 4);
    listing += fmt::format("PK\1\2{0}{0}{1}{2}{3}{4}", raw(0, 8), sizes, std::string(10, '\0'),
                           raw(body.size(), 4), name);
    body += fmt::format("PK\3\4{}{}{}{}", std::string(14, '\0'), sizes, name, bytes);
  }
  return fmt::format("{0}{1}PK\5\6{2}{3}{3}{4}{5}{6}", body, listing, raw(0, 4), raw(members.size(), 2),
                     raw(listing.size(), 4), raw(body.size(), 4), raw(0, 2));
}

// The sanitizers do not see a read beyond a mapping, so the bounds are checked here.
void check_bounds(const StoredTensor& tensor, std::uint64_t file_bytes) {
  check(tensor.offset <= file_bytes && tensor.bytes <= file_bytes - tensor.offset, "a tensor is in its file");
  if (tensor.strides.empty() || std::ranges::count(tensor.shape, 0) > 0) return;
  long double last = 0;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) last += (tensor.shape[i] - 1.0L) * tensor.strides[i];
  check(last * (tensor.dtype == "F32" ? 4 : tensor.dtype.ends_with("16") + 1) < tensor.bytes,
        "a tensor's strides stay within its bytes");
}

bool load_all(const char* name, std::string_view file, StoredTensors (*list)(const std::filesystem::path&)) {
  put_files({{name, file}});
  return reads([&] {
    const std::unique_ptr<Weights> weights = open_weights(folder());
    for (const auto& [key, tensor] : list(folder() / name)) {
      check_bounds(tensor, file.size());
      // Only a config's shapes are asked for, and its tensor names are plain.
      const Sizes& shape = tensor.shape;
      if (key.find('\n') != std::string::npos) continue;
      if (!std::ranges::all_of(shape, [](std::uint64_t size) { return size > 0 && size <= 64; })) continue;
      if (shape.size() == 1) weights->vector(key, shape[0]);
      if (shape.size() == 2) weights->matrix(key, shape[0], shape[1]);
    }
    weights->main_type();
    weights->unread();
  });
}

bool read_safetensors(std::string_view input) {
  const std::string file(input);
  return load_all("model.safetensors",
                  file.starts_with('{') ? raw(file.size(), 8) + file + kTensorBytes : file, list_safetensors);
}

bool read_pickle(std::string_view input) {
  const std::string file =
      input.starts_with("PK")
          ? std::string(input)
          : zipped({{"a/data.pkl", input}, {"a/data/0", kTensorBytes}, {"a/data/1", "123456"}});
  if (!load_all("pytorch_model.bin", file, list_torch_tensors)) return false;

  put_files({{"params.json", "{}"}, {"consolidated.00.pth", file}, {"consolidated.01.pth", file}});
  reads([] { open_weights(folder())->matrix("model.embed_tokens.weight", 2, 4); });
  return true;
}

const Target kSafetensors("safetensors", read_safetensors, Syntax::kJson);
const Target kPickle("pickle", read_pickle);

}  // namespace
}  // namespace quire::fuzz
