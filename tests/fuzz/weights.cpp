// The targets safetensors, pickle and quantized. The first two take a whole file, or else just the part that
// describes the tensors and build a file around it, since few mutations leave the lengths in a container
// right.
#include "checkpoint/weights.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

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

// A line of the section "tensors" is a name, a dtype, the 64-bit word that fills it and its sizes.
std::string file_of_tensors(std::string_view lines) {
  constexpr std::uint64_t kMaxBytes = 1 << 16;
  nlohmann::json header = nlohmann::json::object();
  std::string data;
  std::istringstream text{std::string(lines)};
  for (std::string line; std::getline(text, line);) {
    std::istringstream words(line);
    std::string name;
    std::string dtype;
    std::uint64_t fill = 0;
    words >> name >> dtype >> std::hex >> fill >> std::dec;
    const Sizes shape{std::istream_iterator<std::uint64_t>(words), {}};
    const std::uint64_t element =
        1 + dtype.ends_with("16") + 3 * dtype.ends_with("32") + 7 * dtype.ends_with("64");
    const std::size_t begin = data.size();
    const std::size_t end =
        begin + std::min(std::reduce(shape.begin(), shape.end(), element, std::multiplies()), kMaxBytes);
    while (data.size() < end) data += raw(fill, std::min<std::size_t>(8, end - data.size()));
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {begin, end}}};
  }
  const std::string json = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return raw(json.size(), 8) + json + data;
}

// What backends take on trust.
void check_quantized(const Tensor& matrix, const std::optional<Scheme>& declared) {
  check(declared.has_value() == (matrix.quantized != nullptr), "a matrix is quantized if it has a scheme");
  if (!declared) return;
  check(matrix.quantized->scheme() == *declared, "a matrix has the scheme that was declared");
  check(std::ranges::count(kEncodings, declared->encoding) == 1, "backends know the encoding");
  check(declared->group_size % kBlockWeights == 0, "a group is whole blocks");
  std::vector<QuantizedBlock> blocks(matrix.quantized->row_blocks());
  for (int row = 0; row < matrix.rows; ++row) {
    matrix.quantized->read(row, blocks);
    for (const QuantizedBlock& block : blocks) {
      check(round_to(declared->scale_type, block.scale) == block.scale, "its type holds a scale");
      check(std::ranges::max(block.codes) >> bits_of(declared->encoding.code) == 0, "a code fits its bits");
    }
  }
}

bool read_quantized(std::string_view input) {
  auto files = sections_of(input, {"config.json", "hf_quant_config.json", "quantize_config.json", "tensors"});
  const std::string file = file_of_tensors(files["tensors"]);
  files["model.safetensors"] = file;
  put_files(files);
  return reads([] {
    const std::unique_ptr<Weights> weights = open_weights(folder());
    const bool is_stack = weights->contains("stack");
    const std::string name = is_stack ? "stack" : "m.weight";
    check_quantized(is_stack ? weights->stack(name, 2, 64, 64) : weights->matrix(name, 64, 64),
                    weights->scheme_of(name));
    weights->unread();
  });
}

const Target kQuantized("quantized", read_quantized, Syntax::kJson);
const Target kSafetensors("safetensors", read_safetensors, Syntax::kJson);
const Target kPickle("pickle", read_pickle);

}  // namespace
}  // namespace quire::fuzz
