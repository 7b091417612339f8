// A checkpoint's tensors in the one form that the executor takes, however their family stores them.
//
// Packed matrices are cut apart. The kernels turn channel i of a head with channel i + head_dim / 2, so the
// query and key channels of an interleaved checkpoint are put in that order, which changes no score.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/model_config.h"
#include "checkpoint/weights.h"

namespace quire {

class LayerTensors {
 public:
  LayerTensors(const ModelConfig& config, Weights& weights, int layer);

  // The parts of each have one type.
  std::array<Tensor, 3> qkv() const;
  std::array<Tensor, 2> gate_and_up() const;

  Tensor attention_out() const;
  Tensor down() const;

  std::vector<float> attention_norm() const;
  std::vector<float> mlp_norm() const;
  std::vector<float> output_bias() const;
  std::vector<float> qkv_bias() const;
  std::vector<float> head_norm() const;  // A gain for each column of the queries and the keys.

 private:
  Tensor matrix(std::string_view name, int rows, int columns) const;
  std::vector<float> vector(std::string_view name, int length) const;
  std::vector<float> in_kernel_order(std::vector<float> heads) const;

  const ModelConfig* config_;
  Weights* weights_;
  std::string prefix_;
  int query_size_;
  int kv_size_;
};

// Each row divided by its length, in `type`.
Tensor with_unit_rows(const Tensor& matrix, ElementType type);

// The matrix cut short, or continued with zeros, as parts to stack.
std::vector<Tensor> with_rows(const Tensor& matrix, int rows);

}  // namespace quire
