// PEFT folders, and the weights that come of merging one.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "checkpoint/weights.h"
#include "model/adapter.h"
#include "model/tensors.h"
#include "tests/support/random_floats.h"
#include "tests/support/temp_folder.h"

namespace quire {

// Its scale is 2. A test may change it before it is saved.
struct RandomAdapter {
  struct Matrix {
    int rows = 0;
    std::vector<float> values;
  };

  // For the modules whose names have `word`.
  RandomAdapter(const AdapterTargets& targets, int rank, int seed, std::string_view word = "")
      : config{{"peft_type", "LORA"}, {"r", rank}, {"lora_alpha", 2 * rank}} {
    std::mt19937 random(seed);
    for (const AdapterTarget& target : targets.ops) {
      const int inputs = target.source.inputs;
      for (const TensorPart& part : target.source.parts) {
        if (part.name.find(word) == std::string::npos) continue;
        const int outputs = part.blocks * part.block_rows;
        tensors[name_of(part.name, 'A')] = {rank,
                                            random_floats(rank * inputs, random, 1 / std::sqrt(inputs))};
        tensors[name_of(part.name, 'B')] = {outputs,
                                            random_floats(outputs * rank, random, 0.2 / std::sqrt(rank))};
      }
    }
  }

  static std::string name_of(const std::string& module, char matrix) {
    return "base_model.model.model." + module + ".lora_" + matrix + ".weight";
  }

  void save(const TempFolder& folder) const {
    nlohmann::json header = nlohmann::json::object();
    std::string data;
    for (const auto& [name, matrix] : tensors) {
      const std::size_t bytes = matrix.values.size() * sizeof(float);
      header[name] = {{"dtype", "F32"},
                      {"shape", {matrix.rows, matrix.values.size() / matrix.rows}},
                      {"data_offsets", {data.size(), data.size() + bytes}}};
      data.append(reinterpret_cast<const char*>(matrix.values.data()), bytes);
    }
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    folder.write("adapter_model.safetensors",
                 std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data);
    folder.write("adapter_config.json", config.dump());
  }

  // The folder is gone when it returns.
  Adapter read(const AdapterTargets& targets) const {
    const TempFolder folder;
    save(folder);
    return Adapter::read(folder.path(), targets);
  }

  nlohmann::ordered_json config;
  std::map<std::string, Matrix> tensors;
};

// Random float32 weights with an adapter added to them.
class MergedWeights final : public Weights {
 public:
  explicit MergedWeights(RandomAdapter adapter) : adapter_(std::move(adapter)) {}

  Tensor matrix(const std::string& name, int rows, int columns) override {
    Tensor base = base_->matrix(name, rows, columns);
    const std::string stem = "base_model.model." + name.substr(0, name.rfind('.'));
    if (!adapter_.tensors.contains(stem + ".lora_A.weight")) return base;
    const auto& [rank, a] = adapter_.tensors.at(stem + ".lora_A.weight");
    const std::vector<float>& b = adapter_.tensors.at(stem + ".lora_B.weight").values;
    std::vector<float> sums = floats_of(base);
    for (int i = 0; i < rows * columns; ++i) {
      for (int k = 0; k < rank; ++k) sums[i] += 2 * b[i / columns * rank + k] * a[k * columns + i % columns];
    }
    return in_float32(view_of(sums, rows));
  }
  Tensor vector(const std::string& name, int length) override { return base_->vector(name, length); }
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return base_->stack(name, count, rows, columns);
  }
  bool contains(const std::string&) const override { return false; }
  std::optional<ElementType> type_of(const std::string&) const override { return main_type(); }
  bool holds_apart(const std::string&, const std::string&) const override { return false; }
  ElementType main_type() const override { return ElementType::kFloat32; }
  std::vector<std::string> unread() const override { return {}; }
  std::string identity() const override { return "merged"; }

 private:
  std::unique_ptr<Weights> base_ = dummy_weights(ElementType::kFloat32);
  RandomAdapter adapter_;
};

}  // namespace quire
