#include "model/llama.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "model/key_balance.h"

namespace quire {
namespace {

void require_one_type(std::span<const Tensor> parts, const std::string& names) {
  for (const Tensor& part : parts) {
    if (part.type != parts[0].type) {
      fail("the tensors {} must have one type, but are {} and {}", names, name_of(parts[0].type),
           name_of(part.type));
    }
  }
}

std::vector<float> joined_values(std::initializer_list<Tensor> vectors) {
  std::vector<float> values;
  for (const Tensor& vector : vectors) {
    for (int i = 0; i < vector.columns; ++i)
      values.push_back(load_element(vector.type, vector.data.get(), i));
  }
  return values;
}

std::unique_ptr<Weight> load_values(Backend& backend, std::span<const float> values) {
  return backend.load_vector({.rows = 1,
                              .columns = static_cast<int>(values.size()),
                              .data = {std::shared_ptr<void>(), std::as_bytes(values).data()}});
}

}  // namespace

Llama::Llama(const ModelConfig& config, Weights& weights, WeightFormat format, Backend& backend)
    : backend_(&backend),
      epsilon_(config.rms_norm_epsilon),
      residual_(backend.allocate(BufferRole::kResidual)),
      normed_(backend.allocate(BufferRole::kNormed)),
      qkv_(backend.allocate(BufferRole::kQkv)),
      attended_(backend.allocate(BufferRole::kAttended)),
      gated_(backend.allocate(BufferRole::kGated)),
      update_(backend.allocate(BufferRole::kUpdate)) {
  const auto load_vocabulary = [&](const std::string& name) {
    return backend.load_matrix(std::array{weights.matrix(name, config.vocab_size, config.hidden_size)},
                               vocabulary_format(format));
  };
  // As in transformers, tying only stands in for whichever of the two the checkpoint lacks.
  const std::string embedding = "model.embed_tokens.weight";
  const std::string head = "lm_head.weight";
  if (config.tied_embeddings && !(weights.contains(embedding) && weights.contains(head))) {
    embedding_ = load_vocabulary(weights.contains(head) ? head : embedding);
  } else {
    embedding_ = load_vocabulary(embedding);
    head_ = load_vocabulary(head);
  }
  for (int index = 0; index < config.layers; ++index)
    layers_.push_back(load_layer(config, weights, format, index));
  final_norm_ = backend.load_vector(weights.vector("model.norm.weight", config.hidden_size));
  backend.define_step([this] { run_operations(); });
}

Llama::Layer Llama::load_layer(const ModelConfig& config, Weights& weights, WeightFormat format, int index) {
  const auto name = [&](std::string_view part, std::string_view kind = "weight") {
    return fmt::format("model.layers.{}.{}.{}", index, part, kind);
  };
  const int hidden = config.hidden_size;
  const int query_size = config.query_heads * config.head_dim;
  const int kv_size = config.kv_heads * config.head_dim;

  const std::array qkv{weights.matrix(name("self_attn.q_proj"), query_size, hidden),
                       weights.matrix(name("self_attn.k_proj"), kv_size, hidden),
                       weights.matrix(name("self_attn.v_proj"), kv_size, hidden)};
  const std::array mlp{weights.matrix(name("mlp.gate_proj"), config.mlp_size, hidden),
                       weights.matrix(name("mlp.up_proj"), config.mlp_size, hidden)};
  require_one_type(qkv, name("self_attn.{q,k,v}_proj"));
  require_one_type(mlp, name("mlp.{gate,up}_proj"));

  const Tensor attention_norm = weights.vector(name("input_layernorm"), hidden);

  Layer layer;
  if (config.attention_bias) {
    const std::vector<float> bias =
        joined_values({weights.vector(name("self_attn.q_proj", "bias"), query_size),
                       weights.vector(name("self_attn.k_proj", "bias"), kv_size),
                       weights.vector(name("self_attn.v_proj", "bias"), kv_size)});
    layer.qkv_bias = {static_cast<int>(bias.size()), load_values(*backend_, bias)};
    layer.out_bias = {hidden,
                      backend_->load_vector(weights.vector(name("self_attn.o_proj", "bias"), hidden))};
    if (backend_->spec().int8_cache) {
      const KeyBalance balance = balance_keys(config, qkv[1], joined_values({attention_norm}), bias);
      layer.qkv_bias->centre = load_values(*backend_, balance.centre);
      layer.qkv_bias->gain = load_values(*backend_, balance.gain);
    }
  }
  layer.attention_norm = backend_->load_vector(attention_norm);
  layer.qkv = backend_->load_matrix(qkv, format);
  layer.attention_out =
      backend_->load_matrix(std::array{weights.matrix(name("self_attn.o_proj"), hidden, query_size)}, format);
  layer.mlp_norm = backend_->load_vector(weights.vector(name("post_attention_layernorm"), hidden));
  layer.gate_and_up = backend_->load_gated_matrix(mlp[0], mlp[1], format);
  layer.down = backend_->load_matrix(
      std::array{weights.matrix(name("mlp.down_proj"), hidden, config.mlp_size)}, format);
  return layer;
}

void Llama::run_operations() {
  Backend& backend = *backend_;
  backend.embed(*embedding_, *residual_);
  for (int index = 0; index < std::ssize(layers_); ++index) {
    const Layer& layer = layers_[index];
    backend.add_rms_norm(*residual_, index > 0 ? update_.get() : nullptr, *layer.attention_norm, epsilon_,
                         *normed_);
    backend.linear(*normed_, *layer.qkv, *qkv_);
    if (layer.qkv_bias) backend.add_bias(*qkv_, *layer.qkv_bias);
    backend.attend(index, *qkv_, *attended_);
    if (&layer == &layers_.back()) {  // All keys and values are stored: only rows with logits still matter.
      backend.keep_output_rows(*attended_);
      backend.keep_output_rows(*residual_);
    }
    backend.linear(*attended_, *layer.attention_out, *update_);
    if (layer.out_bias) backend.add_bias(*update_, *layer.out_bias);
    backend.add_rms_norm(*residual_, update_.get(), *layer.mlp_norm, epsilon_, *normed_);
    backend.gated_linear(*normed_, *layer.gate_and_up, *gated_);
    backend.linear(*gated_, *layer.down, *update_);
  }
  backend.add_rms_norm(*residual_, update_.get(), *final_norm_, epsilon_, *normed_);
  backend.sample(*normed_, head_ ? *head_ : *embedding_);
}

WeightFormat format_of(Quantization quantization) {
  if (quantization == Quantization::kNone) return WeightFormat::kPlain;
  return quantization == Quantization::kInt8 ? WeightFormat::kInt8 : WeightFormat::kInt4;
}

// Four bits cost the embedding and the head far more accuracy than they cost any layer.
WeightFormat vocabulary_format(WeightFormat format) {
  return format == WeightFormat::kInt4 ? WeightFormat::kInt8 : format;
}

std::int64_t matrix_bytes(std::int64_t weights, ElementType type, WeightFormat format) {
  if (format == WeightFormat::kPlain) return weights * bytes_of(type);
  return weights / kGroupSize * (kGroupSize * bits_of(format) / 8 + bytes_of(ElementType::kBFloat16));
}

std::int64_t weight_bytes(const ModelConfig& config, ElementType type, WeightFormat format) {
  const std::int64_t attention = 2 * (config.query_heads + config.kv_heads) * config.head_dim;
  const std::int64_t vocabulary = config.vocab_size * (config.tied_embeddings ? 1 : 2);
  return matrix_bytes(config.layers * (attention + 3 * config.mlp_size) * config.hidden_size, type, format) +
         matrix_bytes(vocabulary * config.hidden_size, type, vocabulary_format(format));
}

std::vector<float> rope_table(std::span<const float> frequencies, int positions) {
  const std::size_t half = frequencies.size();
  std::vector<float> table(2 * half * positions);
  for (int position = 0; position < positions; ++position) {
    for (std::size_t i = 0; i < half; ++i) {
      // Rounded to a float, as it was in training.
      const double angle = static_cast<float>(position) * frequencies[i];
      table[2 * half * position + i] = static_cast<float>(std::cos(angle));
      table[2 * half * position + half + i] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

}  // namespace quire
