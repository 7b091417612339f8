// torch.save writes an uncompressed zip file with one folder, which holds
//   data.pkl    a pickle of the dictionary
//   data/KEY    the bytes of a storage
//   byteorder   "little" or "big"; older versions leave it out
// In the pickle a tensor is the call _rebuild_tensor_v2(storage, first element, shape, strides, ...), and a
// storage is the persistent id ("storage", type, KEY, device, elements). Tensors may share a storage.
#include "checkpoint/torch_file.h"

#include <algorithm>
#include <array>

#include "checkpoint/pickle.h"
#include "checkpoint/zip_archive.h"

namespace quire {
namespace {

using Kind = PickleValue::Kind;

constexpr std::size_t kMaxDimensions = 8;
constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::int64_t kMaxSize = std::int64_t{1} << 48;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
// The forms of those two for a value that has Python attributes.
constexpr std::string_view kRebuildTensorWithState = "torch._tensor._rebuild_from_type_v2";
constexpr std::string_view kRebuildParameterWithState = "torch._utils._rebuild_parameter_with_state";

struct StorageType {
  std::string_view name;
  std::string_view dtype;
  int element_bytes;
};

// Checkpoints have masks and positions beside their weights, so more types are listed than can be loaded.
constexpr std::array<StorageType, 10> kStorageTypes = {{{"torch.FloatStorage", "F32", 4},
                                                        {"torch.HalfStorage", "F16", 2},
                                                        {"torch.BFloat16Storage", "BF16", 2},
                                                        {"torch.DoubleStorage", "F64", 8},
                                                        {"torch.LongStorage", "I64", 8},
                                                        {"torch.IntStorage", "I32", 4},
                                                        {"torch.ShortStorage", "I16", 2},
                                                        {"torch.CharStorage", "I8", 1},
                                                        {"torch.ByteStorage", "U8", 1},
                                                        {"torch.BoolStorage", "BOOL", 1}}};

const StorageType* find_storage_type(std::string_view name) {
  const auto* found = std::ranges::find(kStorageTypes, name, &StorageType::name);
  return found == kStorageTypes.end() ? nullptr : found;
}

bool is_allowed_name(std::string_view name) {
  return name == kRebuildTensor || name == kRebuildParameter || name == kRebuildTensorWithState ||
         name == kRebuildParameterWithState || name == "torch.Tensor" || find_storage_type(name);
}

void require(bool sound) {
  if (!sound) fail("it is not described as a plain tensor");
}

const PickleValue& item(const PickleValue& holder, std::size_t index, Kind kind) {
  require(index < holder.items.size() && holder.items[index]->kind == kind);
  return *holder.items[index];
}

std::uint64_t size_at(const PickleValue& holder, std::size_t index) {
  const std::int64_t size = item(holder, index, Kind::kInteger).integer;
  require(size >= 0 && size <= kMaxSize);
  return size;
}

Sizes sizes_at(const PickleValue& holder, std::size_t index) {
  const PickleValue& list = item(holder, index, Kind::kSequence);
  require(list.items.size() <= kMaxDimensions);
  Sizes sizes(list.items.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = size_at(list, i);
  return sizes;
}

// Those of _rebuild_tensor_v2, from within the calls that may wrap it.
const PickleValue& tensor_arguments(const PickleValue& value) {
  const PickleValue* call = &value;
  if (const std::string& name = call->items[0]->text;
      name == kRebuildParameter || name == kRebuildParameterWithState) {
    call = &item(*call->items[1], 0, Kind::kCall);
  }
  if (call->items[0]->text == kRebuildTensorWithState) {
    require(item(*call->items[1], 0, Kind::kName).text == kRebuildTensor);
    return item(*call->items[1], 2, Kind::kSequence);
  }
  require(call->items[0]->text == kRebuildTensor);
  return *call->items[1];
}

// From the first element to the last, which must be within `available`.
std::uint64_t spanned_elements(const Sizes& shape, const Sizes& strides, std::uint64_t available) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  std::uint64_t spanned = 1;
  bool fits = available > 0;
  for (std::size_t i = 0; fits && i < shape.size(); ++i) {
    fits = strides[i] == 0 || shape[i] - 1 <= (available - spanned) / strides[i];
    spanned += (shape[i] - 1) * strides[i];
  }
  if (!fits) fail("it reaches past the end of its storage");
  return spanned;
}

bool is_row_major(const Sizes& shape, const Sizes& strides) {
  std::uint64_t step = 1;
  for (std::size_t i = shape.size(); i-- > 0; step *= shape[i]) {
    if (shape[i] != 1 && strides[i] != step) return false;
  }
  return true;
}

class TorchFile {
 public:
  explicit TorchFile(std::shared_ptr<const Descriptor> file)
      : file_(std::move(file)), archive_(file_->path()) {
    folder_ = archive_.first_name();
    folder_.resize(folder_.find('/') + 1);
  }

  StoredTensors tensors() {
    if (const auto order = archive_.find(folder_ + "byteorder");
        order && read_at(*file_, order->offset, 3) == "big") {
      fail("it was saved on a big-endian machine, and only little-endian files are supported");
    }
    const ZipArchive::Member member = find("data.pkl");
    if (member.bytes > kMaxPickleBytes) fail("its pickle is over the limit of {} MiB", kMaxPickleBytes >> 20);
    const Pickle pickle(read_at(*file_, member.offset, member.bytes), is_allowed_name);

    const PickleValue& root = pickle.root();
    StoredTensors tensors;
    for (std::size_t i = 0; root.kind == Kind::kDictionary && i < root.items.size(); i += 2) {
      const std::string& name = root.items[i]->text;
      if (root.items[i]->kind != Kind::kText || root.items[i + 1]->kind != Kind::kCall) continue;
      try {
        if (name.size() > kMaxNameBytes) fail("its name is over the limit of {} bytes", kMaxNameBytes);
        tensors[name] = describe(tensor_arguments(*root.items[i + 1]));
      } catch (const std::runtime_error& error) {
        fail("tensor {:.200?}: {}", name, error.what());
      }
    }
    if (tensors.empty()) fail("it does not hold a dictionary of tensors, as a model's state_dict() is");
    return tensors;
  }

 private:
  ZipArchive::Member find(const std::string& name) {
    if (const auto member = archive_.find(folder_ + name)) return *member;
    fail("the archive lacks {:.200?}", name);
  }

  StoredTensor describe(const PickleValue& arguments) {
    const PickleValue& id = item(item(arguments, 0, Kind::kPersistent), 0, Kind::kSequence);
    const StorageType* type = find_storage_type(item(id, 1, Kind::kName).text);
    const std::string& key = item(id, 2, Kind::kText).text;
    const std::uint64_t first = size_at(arguments, 1);
    const Sizes shape = sizes_at(arguments, 2);
    const Sizes strides = sizes_at(arguments, 3);
    // A seventh argument holds flags that change the values, such as a pending negation.
    const bool has_flags = arguments.items.size() > 6 && !arguments.items[6]->items.empty();
    require(type && key.size() <= kMaxNameBytes && strides.size() == shape.size() && !has_flags);

    const ZipArchive::Member storage = find("data/" + key);
    const std::uint64_t stored = storage.bytes / type->element_bytes;
    const std::uint64_t spanned = spanned_elements(shape, strides, stored - std::min(first, stored));
    return {.file = file_,
            .dtype = std::string(type->dtype),
            .shape = shape,
            .strides = is_row_major(shape, strides) ? Sizes() : strides,
            .offset = storage.offset + std::min(first, stored) * type->element_bytes,
            .bytes = spanned * type->element_bytes};
  }

  std::shared_ptr<const Descriptor> file_;
  ZipArchive archive_;
  std::string folder_;  // With its slash.
};

}  // namespace

StoredTensors list_torch_tensors(const std::filesystem::path& path) {
  const std::shared_ptr<const Descriptor> file = open_weight_file(path);
  const std::string start = read_at(*file, 0, 2);
  try {
    if (start.starts_with('\x80')) {
      fail("this is a bare pickle, as PyTorch saved before version 1.6; load and save it with a later one");
    }
    if (start != "PK") fail("not a PyTorch checkpoint");
    return TorchFile(file).tensors();
  } catch (const std::runtime_error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace quire
