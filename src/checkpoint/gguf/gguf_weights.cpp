#include "checkpoint/gguf/gguf_weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "checkpoint/gguf/tensor_names.h"
#include "checkpoint/gguf/types.h"
#include "checkpoint/tensor_table.h"
#include "model_files/gguf_config.h"

namespace quire {
namespace {

class GgufWeights final : public Weights {
 public:
  explicit GgufWeights(const GgufFile& file)
      : path_(file.path()),
        tensors_(file.tensors()),
        names_(tensors_, gguf_config(file)),
        slices_(path_, {}) {
    check_places();
  }

  Tensor matrix(const std::string& name, int rows, int columns) override {
    const GgufSource source = names_.source_of(name, rows);
    Tensor matrix = read(source, rows, columns);
    if (source.row_order) matrix = gather_rows(matrix, rows, source.row_order);
    if (!source.column_order) return matrix;
    if (matrix.quantized && source.column_run % kBlockWeights != 0) {
      fail("{} is quantized, so its heads of {} must be a multiple of {} wide", where_stored(source.tensor),
           source.column_run, kBlockWeights);
    }
    return gather_columns(matrix, source.column_run, source.column_order);
  }

  Tensor vector(const std::string& name, int length) override {
    Tensor vector = matrix(name, length, 1);
    std::swap(vector.rows, vector.columns);
    const GgufSource source = names_.source_of(name, length);
    if (!source.is_decay) return vector;
    const std::vector<float> stored = floats_of(vector);
    if (!std::ranges::all_of(stored, [](float rate) { return rate <= 0; })) {
      fail("{} must hold negative numbers", where_stored(source.tensor));
    }
    return make_matrix(ElementType::kFloat32, 1, length, [&](int, std::byte* to) {
      for (int i = 0; i < length; ++i) store_element(ElementType::kFloat32, to, i, std::log(-stored[i]));
    });
  }

  // Only a convolution's weights are asked for so.
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return matrix(name, count * rows, columns);
  }

  bool contains(const std::string& name) const override { return types_.contains(stored_name(name)); }

  std::optional<ElementType> type_of(const std::string& name) const override {
    const auto found = types_.find(stored_name(name));
    if (found == types_.end() || found->second->encoding) return std::nullopt;
    return found->second->scale_type;
  }

  std::optional<Scheme> scheme_of(const std::string& name) const override {
    const GgufSource source = names_.source_of(name, 0);
    const auto found = types_.find(source.tensor);
    if (found == types_.end() || !found->second->encoding) return std::nullopt;
    // cut_at(0) changes nothing. A run that is no whole blocks is refused when it is read.
    return found->second->scheme()->cut_at(source.column_run % kBlockWeights == 0 ? source.column_run : 0);
  }

  bool holds_apart(const std::string& one, const std::string& other) const override {
    return contains(one) && contains(other);
  }

  std::string where(const std::string& name) const override { return where_stored(stored_name(name)); }

  // A quantized file does not say what its model was trained in, and float16 would overflow in some.
  ElementType main_type() const override {
    std::map<ElementType, std::uint64_t> weights{{ElementType::kBFloat16, 0}};
    for (const auto& [name, type] : types_) {
      weights[type->encoding ? ElementType::kBFloat16 : type->scale_type] += tensors_.at(name).elements();
    }
    return std::ranges::max_element(weights, {}, [](const auto& total) { return total.second; })->first;
  }

  std::string_view quant_method() const override {
    return std::ranges::any_of(types_, [](const auto& named) { return named.second->encoding.has_value(); })
               ? "gguf"
               : "";
  }

  std::vector<std::string> unread() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors_) {
      if (!read_.contains(name)) names.push_back(names_.is_draft_head(name) ? "mtp." + name : name);
    }
    return names;
  }

  std::string identity() const override { return slices_.identity(); }

 private:
  std::string stored_name(const std::string& name) const { return names_.source_of(name, 0).tensor; }

  std::string where_stored(const std::string& name) const {
    const auto found = tensors_.find(name);
    return fmt::format("{}: tensor {}",
                       (found == tensors_.end() ? path_ : found->second.file->path()).string(), name);
  }

  // In the order of the files, so that a cut one is blamed on the tensor at the cut.
  void check_places() {
    std::multimap<std::pair<std::filesystem::path, std::uint64_t>, const std::string*> by_place;
    for (const auto& [name, tensor] : tensors_) {
      if (!names_.is_draft_head(name)) by_place.emplace(std::pair(tensor.file->path(), tensor.offset), &name);
    }
    const std::string* previous = nullptr;
    std::uint64_t previous_end = 0;
    for (const auto& [place, name] : by_place) {
      const GgufTensor& tensor = tensors_.at(*name);
      const GgufType& type = gguf_type(tensor.type, where_stored(*name));
      if (tensor.shape.back() % type.run_weights != 0) {
        fail("{} has rows of {} weights, but those in {} must be a multiple of {}", where_stored(*name),
             tensor.shape.back(), type.name, type.run_weights);
      }
      if (previous && tensors_.at(*previous).file == tensor.file && previous_end > tensor.offset) {
        fail("{} overlaps tensor {}: its type, shape or offset is wrong", where_stored(*previous), *name);
      }
      previous = name;
      previous_end = tensor.offset + type.bytes_for(tensor.elements());
      if (const std::uint64_t size = tensor.file->status().st_size; previous_end > size) {
        fail("{} ends at byte {}, but the file is cut short at {}", where_stored(*name), previous_end, size);
      }
      types_[*name] = &type;
    }
  }

  // Only the rows that are needed are mapped, so that a stack of experts is never in memory as a whole.
  Tensor read(const GgufSource& source, int rows, int columns) {
    if (!types_.contains(source.tensor)) fail("{} is missing", where_stored(source.tensor));
    const GgufTensor& tensor = tensors_.at(source.tensor);
    const GgufType& type = *types_.at(source.tensor);
    Sizes shape{static_cast<std::uint64_t>(source.stored_rows), static_cast<std::uint64_t>(columns)};
    if (source.expert) shape.insert(shape.begin(), names_.experts());
    if (squeezed(shape) != squeezed(tensor.shape)) {
      if (columns == 1) shape.pop_back();
      fail("{} has shape {}, but the metadata implies {}", where_stored(source.tensor), tensor.shape, shape);
    }
    if (columns % type.run_weights != 0) {
      fail("{} is in {}, but must be in F32, F16 or BF16", where_stored(source.tensor), type.name);
    }
    read_.insert(source.tensor);

    const std::uint64_t first = source.expert.value_or(0) * source.stored_rows + source.first_row;
    const std::uint64_t count = source.row_order ? source.stored_rows - source.first_row : rows;
    const std::uint64_t row_bytes = type.bytes_for(columns);
    const StoredTensor slice{.file = tensor.file,
                             .dtype = type.name,
                             .shape = {count, static_cast<std::uint64_t>(columns)},
                             .offset = tensor.offset + first * row_bytes,
                             .bytes = count * row_bytes};
    const std::string key = fmt::format("{} {} {}", source.tensor, first, count);
    const bool is_new = !slices_.contains(key);
    if (is_new) slices_.add(key, {slice});
    const auto bytes = slices_.bytes(key, slice.dtype, slice.shape, slice.bytes);
    if (is_new && !type.has_finite_scales({bytes.get(), slice.bytes})) {
      fail("{} holds a scale that is not finite", where_stored(source.tensor));
    }
    return type.view(bytes, static_cast<int>(count), columns);
  }

  std::filesystem::path path_;
  GgufTensors tensors_;
  GgufTensorNames names_;
  std::map<std::string, const GgufType*> types_;  // Of all but a draft head's.
  std::set<std::string> read_;
  TensorTable slices_;  // It maps and checksums what is read.
};

}  // namespace

std::unique_ptr<Weights> open_gguf_weights(const std::filesystem::path& path) {
  return std::make_unique<GgufWeights>(GgufFile::open(path));
}

}  // namespace quire
