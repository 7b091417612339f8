// A file is little-endian, and a string in it is a 64-bit length and so many bytes:
//   "GGUF", u32 version, u64 tensors, u64 keys
//   each key:    string, u32 type, value. A list's value is u32 type, u64 count, values.
//   each tensor: string, u32 rank, u64 sizes from the innermost on, u32 type, u64 offset
//   padding to general.alignment, and the data, from which those offsets count
#include "model_files/gguf_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "model_files/gguf_names.h"

namespace quire {
namespace {

// Each is many times what published files have.
constexpr std::uint64_t kMaxKeys = 4096;
constexpr std::uint64_t kMaxTensors = 1 << 16;
constexpr std::uint64_t kMaxNameBytes = 256;
constexpr std::uint64_t kMaxListItems = 1 << 22;
constexpr std::uint64_t kMaxTensorElements = std::uint64_t{1} << 48;
constexpr std::uint64_t kMaxTensorOffset = std::uint64_t{1} << 60;
constexpr std::uint32_t kMaxTensorRank = 4;

constexpr std::uint64_t kShortListItems = 1024;  // Enough for one for each layer.
constexpr int kUsualAlignment = 32;

enum ValueType : std::uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kList,
  kU64,
  kI64,
  kF64,
};

// Takes values off the front of some bytes.
class ValueReader {
 public:
  ValueReader(std::string_view bytes, std::string when_short)
      : rest_(bytes), when_short_(std::move(when_short)) {}

  std::string_view rest() const { return rest_; }

  // For messages, such as "at tensor output.weight".
  void set_place(std::string place) { place_ = std::move(place); }

  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) fail("{}, {}", when_short_, place_);
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <typename T>
  T number() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view string() { return take(number<std::uint64_t>()); }

  // Any type but kList.
  Json value(std::uint32_t type) {
    switch (type) {
      case kU8:
        return number<std::uint8_t>();
      case kI8:
        return number<std::int8_t>();
      case kU16:
        return number<std::uint16_t>();
      case kI16:
        return number<std::int16_t>();
      case kU32:
        return number<std::uint32_t>();
      case kI32:
        return number<std::int32_t>();
      case kU64:
        return number<std::uint64_t>();
      case kI64:
        return number<std::int64_t>();
      case kF32:
        return number<float>();
      case kF64:
        return number<double>();
      case kBool:
        return number<std::uint8_t>() != 0;
      default:
        return json_text(string());
    }
  }

  void skip(std::uint32_t type, std::uint64_t count) {
    constexpr std::array<int, kF64 + 1> kSizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    take(count * kSizes[type]);
    for (std::uint64_t i = 0; type == kString && i < count; ++i) string();
  }

 private:
  std::string_view rest_;
  std::string when_short_;
  std::string place_ = "at its start";
};

std::shared_ptr<const char> map_start(const Descriptor& file, std::size_t bytes) {
  if (bytes == 0) return {};
  void* const start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.number(), 0);
  file.check(start != MAP_FAILED);
  return {static_cast<const char*>(start), [=](const char*) { munmap(start, bytes); }};
}

}  // namespace

class GgufFile::Parser {
 public:
  Parser(GgufFile& out, std::shared_ptr<const Descriptor> file, std::string_view bytes)
      : out_(&out),
        file_(std::move(file)),
        path_(out.path_.string()),
        size_(bytes.size()),
        in_(bytes, size_ < kMaxGgufHeaderBytes
                       ? fmt::format("{}: the file is cut short or damaged within its header", path_)
                       : fmt::format("{}: the header is damaged, or over the limit of {} MiB", path_,
                                     kMaxGgufHeaderBytes >> 20)) {}

  void parse() {
    read_version();
    const std::uint64_t tensors = count("tensors", kMaxTensors);
    for (std::uint64_t keys = count("metadata keys", kMaxKeys); keys > 0; --keys) read_key();
    for (std::uint64_t i = 0; i < tensors; ++i) read_tensor();

    const Field given = out_->metadata()["general.alignment"];
    const std::uint64_t alignment = given.count(kUsualAlignment, 1 << 30);
    given.expect(std::has_single_bit(alignment), "a power of two");
    const std::uint64_t data_start = (size_ - in_.rest().size() + alignment - 1) / alignment * alignment;
    for (auto& [name, tensor] : out_->tensors_) {
      if (tensor.offset > kMaxTensorOffset || tensor.offset % alignment != 0) {
        fail("{}: tensor {} has the impossible offset {}", path_, name, tensor.offset);
      }
      tensor.offset += data_start;
    }
  }

 private:
  void read_version() {
    if (in_.rest().starts_with("version https://git-lfs")) {
      fail("{}: this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", path_);
    }
    if (!in_.rest().starts_with(kGgufMagic)) {
      fail(
          "{}: this is a file, but not in GGUF's format; for another, name the folder that holds config.json",
          path_);
    }
    in_.take(kGgufMagic.size());
    const auto version = in_.number<std::uint32_t>();
    if (version == 2 || version == 3) return;
    fail("{}: it is {}, but only little-endian files of GGUF versions 2 and 3 are supported", path_,
         version >> 24 ? "big-endian" : fmt::format("of version {}", version));
  }

  std::uint64_t count(std::string_view what, std::uint64_t limit) {
    const auto number = in_.number<std::uint64_t>();
    if (number > limit) fail("{}: it has {} {}, and the limit is {}", path_, number, what, limit);
    return number;
  }

  std::string read_name(const char* kind) {
    std::string name(in_.string().substr(0, kMaxNameBytes + 1));
    const auto is_printable = [](char byte) { return byte >= ' ' && byte <= '~'; };
    if (name.empty() || name.size() > kMaxNameBytes || !std::ranges::all_of(name, is_printable)) {
      fail("{}: the name of a {} is {:?}, but must be 1 to {} printable ASCII characters", path_, kind,
           name.substr(0, 60), kMaxNameBytes);
    }
    in_.set_place(fmt::format("at or after {} {}", kind, name));
    return name;
  }

  void read_key() {
    const std::string key = read_name("key");
    if (out_->metadata_.contains(key) || out_->lists_.contains(key)) {
      fail("{}: key {} occurs twice", path_, key);
    }
    auto type = in_.number<std::uint32_t>();
    const bool is_list = type == kList;
    if (is_list) type = in_.number<std::uint32_t>();
    if (type == kList || type > kF64) fail("{}: key {} has values of the unknown type {}", path_, key, type);
    if (is_list) return read_list(key, type);
    out_->metadata_[key] = in_.value(type);
  }

  void read_list(const std::string& key, std::uint32_t type) {
    const std::uint64_t items = count("items in " + key, kMaxListItems);
    const std::string_view start = in_.rest();
    if (items > kShortListItems) {
      in_.skip(type, items);
    } else {
      Json& values = out_->metadata_[key] = Json::array();
      while (values.size() < items) values.push_back(in_.value(type));
    }
    out_->lists_[key] = {type, items, start.substr(0, start.size() - in_.rest().size())};
  }

  void read_tensor() {
    const std::string name = read_name("tensor");
    const auto rank = in_.number<std::uint32_t>();
    if (rank == 0 || rank > kMaxTensorRank) {
      fail("{}: tensor {} has {} dimensions, but may have 1 to {}", path_, name, rank, kMaxTensorRank);
    }
    GgufTensor tensor{.file = file_};
    while (tensor.shape.size() < rank) {
      const auto size = in_.number<std::uint64_t>();
      if (size == 0 || size >= kMaxTensorElements / tensor.elements()) {
        fail("{}: tensor {} has the impossible dimension {}", path_, name, size);
      }
      tensor.shape.insert(tensor.shape.begin(), size);
    }
    tensor.type = in_.number<std::uint32_t>();
    tensor.offset = in_.number<std::uint64_t>();
    if (!out_->tensors_.emplace(name, std::move(tensor)).second) {
      fail("{}: tensor {} occurs twice", path_, name);
    }
  }

  GgufFile* out_;
  std::shared_ptr<const Descriptor> file_;
  std::string path_;
  std::uint64_t size_;
  ValueReader in_;
};

std::uint64_t GgufTensor::elements() const {
  return std::reduce(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies());
}

GgufFile GgufFile::open_part(const std::filesystem::path& path) {
  auto descriptor = std::make_shared<const Descriptor>(path, O_RDONLY);
  const auto size = std::min<std::uint64_t>(descriptor->status().st_size, kMaxGgufHeaderBytes);
  GgufFile file;
  file.path_ = path;
  file.header_ = map_start(*descriptor, size);
  Parser(file, std::move(descriptor), {file.header_.get(), size}).parse();
  return file;
}

GgufFile GgufFile::open(const std::filesystem::path& path) {
  const std::vector<std::string> names = gguf_parts(path.string());
  const auto open_numbered = [&](int index) {
    GgufFile part = open_part(names[index]);
    const Field metadata = part.metadata();
    const int number = metadata["split.no"].value_or(0);
    const int parts = std::max(metadata["split.count"].value_or(1), 1);
    if (number != index || parts != std::ssize(names)) {
      fail("{}: it is part {} of {}, so its name must end in -{:05}-of-{:05}.gguf", names[index], number + 1L,
           parts, number + 1L, parts);
    }
    return part;
  };
  GgufFile whole = open_numbered(0);
  for (int index = 1; index < std::ssize(names); ++index) {
    GgufFile part = open_numbered(index);
    whole.tensors_.merge(part.tensors_);
    if (!part.tensors_.empty()) {
      const std::string& name = part.tensors_.begin()->first;
      fail("{}: tensor {} is also in {}", names[index], name,
           whole.tensors_.at(name).file->path().filename().string());
    }
    if (whole.tensors_.size() > kMaxTensors) {
      fail("{}: its parts have more tensors than the limit of {}", names[0], kMaxTensors);
    }
  }
  return whole;
}

std::vector<std::string_view> GgufFile::strings(const std::string& key) const {
  const auto found = lists_.find(key);
  if (found == lists_.end() && !metadata_.contains(key)) return {};
  if (found == lists_.end() || found->second.type != kString) {
    fail("{}: {} must be a list of strings", path_.string(), key);
  }
  ValueReader in(found->second.bytes, path_.string() + ": the file has changed");
  std::vector<std::string_view> items(found->second.count);
  for (std::string_view& item : items) item = in.string();
  return items;
}

std::vector<double> GgufFile::numbers(const std::string& key) const {
  const auto found = lists_.find(key);
  if (found == lists_.end() && !metadata_.contains(key)) return {};
  if (found == lists_.end() || found->second.type == kString || found->second.type == kBool) {
    fail("{}: {} must be a list of numbers", path_.string(), key);
  }
  ValueReader in(found->second.bytes, {});
  std::vector<double> items(found->second.count);
  for (double& item : items) item = in.value(found->second.type).get<double>();
  return items;
}

std::string_view GgufFile::bytes_of_list(const std::string& key) const {
  return lists_.contains(key) ? lists_.at(key).bytes : std::string_view();
}

Json json_text(std::string_view bytes) {
  return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace quire
