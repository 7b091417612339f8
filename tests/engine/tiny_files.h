// Checkpoints and adapters on disk for the tiny models, with random weights that follow from a seed.
#pragma once

#include <fmt/format.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "model/build.h"
#include "model/config.h"
#include "tests/engine/tiny_engine.h"
#include "tests/support/random_adapter.h"

namespace quire {

// It has any tensor that is asked for, and can then save them all.
class RandomTensors final : public Weights, public WeightSink {
 public:
  explicit RandomTensors(int seed) : random_(seed) {}

  Tensor matrix(const std::string& name, int rows, int columns) override {
    return make(name, {rows, columns}, rows, 0);
  }
  Tensor vector(const std::string& name, int length) override { return make(name, {length}, 1, 1); }
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return make(name, {count, rows, columns}, count * rows, 0);
  }
  bool contains(const std::string& /*name*/) const override { return false; }
  std::optional<ElementType> type_of(const std::string& /*name*/) const override { return main_type(); }
  bool holds_apart(const std::string& /*one*/, const std::string& /*other*/) const override { return false; }
  ElementType main_type() const override { return ElementType::kBFloat16; }
  std::vector<std::string> unread() const override { return {}; }
  std::string identity() const override { return {}; }
  void write(WeightId /*weight*/, int /*expert*/, std::span<const Tensor> /*whole*/) override {}

  std::string safetensors() const {
    const std::string header = header_.dump();
    const std::uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data_;
  }

 private:
  Tensor make(const std::string& name, const std::vector<int>& shape, int rows, float mean) {
    std::uniform_real_distribution<float> spread(mean - 0.2f, mean + 0.2f);
    const Tensor tensor = make_matrix(main_type(), rows, shape.back(), [&](int, std::byte* row) {
      for (int i = 0; i < shape.back(); ++i) store_element(main_type(), row, i, spread(random_));
    });
    if (header_.contains(name)) return tensor;
    const std::size_t start = data_.size();
    data_.append(reinterpret_cast<const char*>(tensor.row(0)), rows * tensor.row_bytes());
    header_[name] = {{"dtype", "BF16"}, {"shape", shape}, {"data_offsets", {start, data_.size()}}};
    return tensor;
  }

  std::mt19937 random_;
  nlohmann::json header_;
  std::string data_;
};

// With the config of the folder `model`.
inline std::filesystem::path save_tiny_checkpoint(const TempFolder& parent,
                                                  const std::filesystem::path& model, int seed) {
  const std::filesystem::path name = fmt::format("checkpoint-{}", seed);
  RandomTensors tensors(seed);
  build(read_model_spec(model), tensors, {}).load(tensors, tensors);
  parent.write(name / "config.json", read_file(model / "config.json"));
  return parent.write(name / "model.safetensors", tensors.safetensors()).parent_path();
}

// For every projection of the folder `model`.
inline std::string tiny_adapter(const std::filesystem::path& model, int rank, int seed) {
  static std::deque<TempFolder> folders;
  const BuiltModel built = build(read_model_spec(model), RandomTensors(seed), {.adapters = {1, rank}});
  RandomAdapter(built.adapter_targets, rank, seed).save(folders.emplace_back());
  return folders.back().path();
}

}  // namespace quire
