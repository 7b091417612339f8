#include "model/tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "base/error.h"

namespace quire {
namespace {

// A matrix that starts as zeros, and is given to fill_row(row, its bytes).
template <typename FillRow>
Tensor make_matrix(ElementType type, int rows, int columns, const FillRow& fill_row) {
  Tensor matrix{type, rows, columns};
  const auto memory = std::make_shared<std::byte[]>(rows * matrix.row_bytes());
  for (int row = 0; row < rows; ++row) fill_row(row, memory.get() + row * matrix.row_bytes());
  matrix.data = {memory, memory.get()};
  return matrix;
}

// Where an interleaved checkpoint has a channel of some heads.
int interleaved_place(int channel, int head_dim) {
  const int in_head = channel % head_dim;
  const int pairs = head_dim / 2;
  return channel - in_head + 2 * (in_head % pairs) + in_head / pairs;
}

Tensor deinterleaved(const Tensor& heads, int head_dim) {
  return make_matrix(heads.type, heads.rows, heads.columns, [&](int row, std::byte* to) {
    std::memcpy(to, heads.row(interleaved_place(row, head_dim)), heads.row_bytes());
  });
}

void require_one_type(std::span<const Tensor> parts, const std::string& names) {
  for (const Tensor& part : parts) {
    if (part.type != parts[0].type) {
      fail("the tensors {} must have one type, but are {} and {}", names, name_of(parts[0].type),
           name_of(part.type));
    }
  }
}

void append(std::vector<float>& to, std::span<const float> values) {
  to.insert(to.end(), values.begin(), values.end());
}

}  // namespace

LayerTensors::LayerTensors(const ModelConfig& config, Weights& weights, int layer)
    : config_(&config),
      weights_(&weights),
      prefix_(fmt::format("model.layers.{}.", layer)),
      query_size_(config.query_heads * config.head_dim),
      kv_size_(config.kv_heads * config.head_dim) {}

std::array<Tensor, 3> LayerTensors::qkv() const {
  const int hidden = config_->hidden_size;
  std::array<Tensor, 3> parts;
  if (config_->packed_qkv) {
    const Tensor packed = matrix("self_attn.W_pack.weight", query_size_ + 2 * kv_size_, hidden);
    parts = {rows_of(packed, 0, query_size_), rows_of(packed, query_size_, kv_size_),
             rows_of(packed, query_size_ + kv_size_, kv_size_)};
  } else {
    parts = {matrix("self_attn.q_proj.weight", query_size_, hidden),
             matrix("self_attn.k_proj.weight", kv_size_, hidden),
             matrix("self_attn.v_proj.weight", kv_size_, hidden)};
    require_one_type(parts, prefix_ + "self_attn.{q,k,v}_proj.weight");
  }
  if (config_->interleaved_rope) {
    for (Tensor& heads : std::span(parts).first(2)) heads = deinterleaved(heads, config_->head_dim);
  }
  return parts;
}

std::array<Tensor, 2> LayerTensors::gate_and_up() const {
  const int size = config_->mlp_size;
  if (config_->packed_gate_and_up) {
    const Tensor packed = matrix("mlp.gate_up_proj.weight", 2 * size, config_->hidden_size);
    return {rows_of(packed, 0, size), rows_of(packed, size, size)};
  }
  std::array parts{matrix("mlp.gate_proj.weight", size, config_->hidden_size),
                   matrix("mlp.up_proj.weight", size, config_->hidden_size)};
  require_one_type(parts, prefix_ + "mlp.{gate,up}_proj.weight");
  return parts;
}

Tensor LayerTensors::attention_out() const {
  return matrix("self_attn.o_proj.weight", config_->hidden_size, query_size_);
}

Tensor LayerTensors::down() const {
  return matrix("mlp.down_proj.weight", config_->hidden_size, config_->mlp_size);
}

std::vector<float> LayerTensors::attention_norm() const {
  return vector("input_layernorm.weight", config_->hidden_size);
}

std::vector<float> LayerTensors::mlp_norm() const {
  return vector("post_attention_layernorm.weight", config_->hidden_size);
}

std::vector<float> LayerTensors::output_bias() const {
  return vector("self_attn.o_proj.bias", config_->hidden_size);
}

std::vector<float> LayerTensors::qkv_bias() const {
  std::vector<float> bias = in_kernel_order(vector("self_attn.q_proj.bias", query_size_));
  append(bias, in_kernel_order(vector("self_attn.k_proj.bias", kv_size_)));
  append(bias, vector("self_attn.v_proj.bias", kv_size_));
  return bias;
}

std::vector<float> LayerTensors::head_norm() const {
  const std::vector<float> query = vector("self_attn.q_norm.weight", config_->head_dim);
  const std::vector<float> key = vector("self_attn.k_norm.weight", config_->head_dim);
  std::vector<float> gains;
  for (int head = 0; head < config_->query_heads + config_->kv_heads; ++head) {
    append(gains, head < config_->query_heads ? query : key);
  }
  return in_kernel_order(std::move(gains));
}

Tensor LayerTensors::matrix(std::string_view name, int rows, int columns) const {
  return weights_->matrix(prefix_ + std::string(name), rows, columns);
}

std::vector<float> LayerTensors::vector(std::string_view name, int length) const {
  const Tensor tensor = weights_->vector(prefix_ + std::string(name), length);
  std::vector<float> values(length);
  for (int i = 0; i < length; ++i) values[i] = load_element(tensor.type, tensor.data.get(), i);
  return values;
}

std::vector<float> LayerTensors::in_kernel_order(std::vector<float> heads) const {
  if (!config_->interleaved_rope) return heads;
  std::vector<float> ordered(heads.size());
  for (int i = 0; i < std::ssize(heads); ++i) ordered[i] = heads[interleaved_place(i, config_->head_dim)];
  return ordered;
}

Tensor with_unit_rows(const Tensor& matrix, ElementType type) {
  constexpr double kLeastLength = 1e-12;  // As in PyTorch's normalize.
  std::vector<float> values(matrix.columns);
  return make_matrix(type, matrix.rows, matrix.columns, [&](int row, std::byte* to) {
    double squares = 0;
    for (int i = 0; i < matrix.columns; ++i) {
      values[i] = load_element(matrix.type, matrix.row(row), i);
      squares += double{values[i]} * values[i];
    }
    const auto length = static_cast<float>(std::max(std::sqrt(squares), kLeastLength));
    for (int i = 0; i < matrix.columns; ++i) store_element(type, to, i, values[i] / length);
  });
}

std::vector<Tensor> with_rows(const Tensor& matrix, int rows) {
  if (rows <= matrix.rows) return {rows_of(matrix, 0, rows)};
  return {matrix, make_matrix(matrix.type, rows - matrix.rows, matrix.columns, [](int, std::byte*) {})};
}

}  // namespace quire
