#include "model/adapter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "base/sha256.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/tensor_table.h"
#include "checkpoint/torch_file.h"
#include "checkpoint/weight_files.h"

namespace quire {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr std::string_view kSuffixOfA = ".lora_A.weight";
constexpr std::string_view kSuffixOfB = ".lora_B.weight";

std::filesystem::path find_adapter_file(const std::filesystem::path& folder) {
  for (const char* name : kAdapterFiles) {
    if (is_present(folder / name)) return folder / name;
  }
  fail("{}: {} is missing, and so is {}", folder.string(), kAdapterFiles[0], kAdapterFiles[1]);
}

// The module's name in the model that was trained.
std::string without_peft_prefix(const std::string& name) {
  return name.substr(name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
}

// An adapter's file, with each tensor matched to a module of the model.
class AdapterFile {
 public:
  AdapterFile(const std::filesystem::path& folder, const AdapterTargets& targets)
      : targets_(&targets),
        config_(read_adapter_config(folder)),
        path_(find_adapter_file(folder)),
        table_(path_, fmt::format("the model with {}", kAdapterConfig)) {
    for (const AdapterTarget& target : targets.ops) {
      for (const TensorPart& part : target.source.parts) stems_[part.name];
    }
    const auto list = path_.extension() == ".bin" ? list_torch_tensors : list_safetensors;
    for (const auto& [name, tensor] : list(path_)) {
      table_.add(name, {tensor});
      place(name);
    }
    if (std::ranges::all_of(stems_, [](const auto& entry) { return entry.second.empty(); })) {
      fail("{}: it has no tensor for any of the text model's projections", path_.string());
    }
  }

  // A, and the part's rows of B times the scale.
  std::pair<Tensor, Tensor> read(const TensorPart& part, int inputs) {
    const std::string& stem = stems_.at(part.name);
    if (stem.empty()) return {{targets_->type, 0, inputs}, {targets_->type, part.rows(), 0}};
    const std::string module = without_peft_prefix(stem);
    if (!config_.selects(module)) {
      fail(
          "{}: it adapts {}, which target_modules, exclude_modules or layers_to_transform in {} leaves out; "
          "correct that, or remove the tensors",
          path_.string(), module, kAdapterConfig);
    }
    const int rank = config_.rank_of(module);
    if (rank > targets_->max_rank) {
      fail("{}: its rank is {}, but --max-lora-rank is {}", path_.parent_path().string(), config_.max_rank,
           targets_->max_rank);
    }
    const std::string a = stem + std::string(kSuffixOfA);
    const std::string b = stem + std::string(kSuffixOfB);
    Tensor own_a = copied(a, table_.matrix(a, rank, inputs), 1);
    return {std::move(own_a), copied(b, rows_of(table_.matrix(b, part.blocks * part.block_rows, rank), part),
                                     config_.scale_of(module))};
  }

 private:
  // The model may have been trained with or without a head or a wrapper, whatever the checkpoint has.
  void place(const std::string& tensor) {
    const bool is_lora = tensor.ends_with(kSuffixOfA) || tensor.ends_with(kSuffixOfB);
    const std::string stem = is_lora ? tensor.substr(0, tensor.size() - kSuffixOfA.size()) : tensor;
    const std::string module = without_peft_prefix(stem);
    const TensorLayout& names = targets_->names;
    std::vector<std::string> prefixes = names.other_prefixes;
    prefixes.insert(prefixes.end(), {names.prefix, "language_model."});
    for (const std::string& prefix : prefixes) {
      const auto found =
          module.starts_with(prefix) ? stems_.find(module.substr(prefix.size())) : stems_.end();
      if (!is_lora || found == stems_.end()) continue;
      if (!found->second.empty() && found->second != stem) {
        fail("{} adapts the same module as {}", table_.where(tensor), found->second);
      }
      found->second = stem;
      return;
    }
    // A checkpoint's other heads do not run, but a reranker does read its LM head.
    const TensorLayout skipped{.harmless = names.harmless};
    if (sort_unread(skipped, {is_lora ? module + ".weight" : module}).unexplained.empty()) return;
    fail(
        "{}: the model has no place for tensor {:?}: an adapter may change only the attention and dense MLP "
        "projections of its layers; if it was made for this model, merge it with merge_and_unload()",
        path_.string(), tensor.substr(0, 200));
  }

  Tensor copied(const std::string& name, const Tensor& matrix, double scale) const {
    const ElementType type = targets_->type;
    return make_matrix(type, matrix.rows, matrix.columns, [&](int row, std::byte* to) {
      for (int i = 0; i < matrix.columns; ++i) {
        store_element(type, to, i, static_cast<float>(scale * load_element(matrix.type, matrix.row(row), i)));
        if (!std::isfinite(load_element(type, to, i))) {
          fail("{} holds a value that is not finite in {}", table_.where(name), name_of(type));
        }
      }
    });
  }

  const AdapterTargets* targets_;
  AdapterConfig config_;
  std::filesystem::path path_;
  TensorTable table_;
  // For each module that can be adapted, how its two tensors' names start. Empty if the file has none.
  std::map<std::string, std::string> stems_;
};

std::span<const std::byte> all_bytes(const Tensor& matrix) {
  return {matrix.data.get(), matrix.rows * matrix.row_bytes()};
}

// With zeros to the right and below.
Tensor padded_to(const Tensor& matrix, int rows, int columns) {
  if (matrix.rows == rows && matrix.columns == columns) return matrix;
  return make_matrix(matrix.type, rows, columns, [&](int row, std::byte* to) {
    if (matrix.data && row < matrix.rows) std::memcpy(to, matrix.row(row), matrix.row_bytes());
  });
}

}  // namespace

Adapter Adapter::read(const std::filesystem::path& folder, const AdapterTargets& targets) {
  if (targets.ops.empty()) fail("{}: this model takes no adapters", folder.string());
  AdapterFile file(folder, targets);
  Adapter adapter;
  adapter.slot_rank_ = targets.slot_rank();
  Sha256 hash;
  hash.add(name_of(targets.type));
  for (const auto& [source, a, b, ranks] : targets.ops) {
    Target& target = adapter.targets_.emplace_back(Target{a, b, ranks});
    for (const TensorPart& part : source.parts) {
      const auto [own_a, own_b] = file.read(part, source.inputs);
      target.parts.push_back({own_a, own_b});
      hash.add(fmt::format(" {} {} ", part.name, own_a.rows));
      for (const std::span<const std::byte> bytes : {all_bytes(own_a), all_bytes(own_b)}) {
        hash.add(bytes);
        adapter.bytes_ += std::ssize(bytes);
      }
    }
  }
  adapter.identity_ = to_hex(hash.finish());
  return adapter;
}

void Adapter::write(int slot, WeightSink& sink) const {
  for (const Target& target : targets_) {
    std::vector<Tensor> a;
    std::vector<Tensor> b;
    std::vector<float> ranks;
    for (const Part& part : target.parts) {
      a.push_back(padded_to(part.a, slot_rank_, part.a.columns));
      b.push_back(padded_to(part.b, part.b.rows, slot_rank_));
      ranks.push_back(static_cast<float>(part.a.rows));
    }
    sink.write(target.a, slot, a);
    sink.write(target.b, slot, b);
    sink.write(target.ranks, slot, std::array{view_of(ranks)});
  }
}

}  // namespace quire
