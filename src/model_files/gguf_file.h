// The container of llama.cpp's models: typed metadata, a list of tensors, and their bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "base/field.h"

namespace quire {

inline constexpr std::string_view kGgufMagic = "GGUF";

// All that comes before the tensors' bytes. Gemma 4's takes 16 MB, for its vocabulary.
inline constexpr std::uint64_t kMaxGgufHeaderBytes = std::uint64_t{128} << 20;

// Its bytes may lie beyond the end of the file, as only whoever knows the type can tell.
struct GgufTensor {
  std::shared_ptr<const Descriptor> file;
  std::uint32_t type = 0;
  std::vector<std::uint64_t> shape;  // As in PyTorch, which is the file's order reversed. Below 2^48 in all.
  std::uint64_t offset = 0;          // From the start of the file. Below 2^62.

  std::uint64_t elements() const;
};

using GgufTensors = std::map<std::string, GgufTensor, std::less<>>;

class GgufFile {
 public:
  // A whole model, by the name of any of its files: the first one's metadata, and the tensors of all.
  static GgufFile open(const std::filesystem::path& path);

  // One file alone, of which only the header need be there.
  static GgufFile open_part(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const GgufTensors& tensors() const { return tensors_; }

  // One flat object of all but the long lists. Keys and tensor names are printable ASCII, and strings UTF-8.
  Field metadata() const { return {metadata_, refuse_in_file(path_)}; }

  // A list of any length, or nothing if the key is absent. The views are as stored, and last as long as this.
  std::vector<std::string_view> strings(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  std::string_view bytes_of_list(const std::string& key) const;

 private:
  class Parser;

  struct List {
    std::uint32_t type = 0;
    std::uint64_t count = 0;
    std::string_view bytes;
  };

  GgufFile() = default;

  std::filesystem::path path_;
  std::shared_ptr<const char> header_;  // Mapped.
  Json metadata_ = Json::object();
  std::map<std::string, List> lists_;
  GgufTensors tensors_;
};

// The tensors that hold RoPE's settings rather than weights.
inline bool is_rope_tensor(std::string_view name) {
  return name == "rope_freqs.weight" || name == "rope_factors_short.weight" ||
         name == "rope_factors_long.weight";
}

// A JSON string, with U+FFFD for what is no UTF-8.
Json json_text(std::string_view bytes);

}  // namespace quire
