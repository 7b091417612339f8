#include "model/llama.h"

#include <array>
#include <cmath>

#include "model/key_balance.h"

namespace quire {
namespace {

std::unique_ptr<Weight> load_values(Backend& backend, std::span<const float> values, Cut cut = Cut::kNone) {
  return backend.load_vector({.rows = 1,
                              .columns = static_cast<int>(values.size()),
                              .data = {std::shared_ptr<void>(), std::as_bytes(values).data()}},
                             cut);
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
  load_vocabulary(config, weights, vocabulary_format(format));
  for (int index = 0; index < config.layers; ++index) {
    layers_.push_back(load_layer(config, LayerTensors(config, weights, index), format));
  }
  final_norm_ = backend.load_vector(weights.vector("model.norm.weight", config.hidden_size), Cut::kNone);
  backend.define_step([this] { run_operations(); }, *normed_, head_ ? *head_ : *embedding_);
}

void Llama::load_vocabulary(const ModelConfig& config, Weights& weights, WeightFormat format) {
  const BackendSpec& spec = backend_->spec();
  const auto read = [&](const std::string& name) {
    return weights.matrix(name, config.vocab_size, config.hidden_size);
  };
  const auto load = [&](const Tensor& matrix) {
    return backend_->load_matrix(with_rows(matrix, spec.vocab_size), format, Cut::kVocabulary);
  };
  // As in transformers, tying only stands in for whichever of the two the checkpoint lacks.
  const std::string embedding = "model.embed_tokens.weight";
  const std::string head = "lm_head.weight";
  if (config.tied_embeddings && !config.normalized_head && !weights.holds_apart(embedding, head)) {
    const bool has_only_head = weights.contains(head) && !weights.contains(embedding);
    embedding_ = load(read(has_only_head ? head : embedding));
    return;
  }
  embedding_ = load(read(embedding));
  Tensor rows = read(head);
  if (config.normalized_head) {
    rows = with_unit_rows(rows, spec.precision == ElementType::kFloat32 ? spec.precision : rows.type);
  }
  head_ = load(rows);
}

Llama::Layer Llama::load_layer(const ModelConfig& config, const LayerTensors& tensors, WeightFormat format) {
  Backend& backend = *backend_;
  const bool int8_cache = backend.spec().int8_cache;
  const std::array qkv = tensors.qkv();
  const std::vector<float> attention_norm = tensors.attention_norm();

  Layer layer;
  layer.attention_norm = load_values(backend, attention_norm);
  layer.qkv = backend.load_matrix(qkv, format, Cut::kQkv);
  if (config.qkv_bias) {
    const std::vector<float> bias = tensors.qkv_bias();
    layer.qkv_bias = {static_cast<int>(bias.size()), load_values(backend, bias, Cut::kQkv)};
    if (int8_cache && !config.head_norm) {
      const KeyBalance balance = balance_keys(config, qkv[1], attention_norm, bias);
      layer.qkv_bias->centre = load_values(backend, balance.centre, Cut::kQkv);
      layer.qkv_bias->gain = load_values(backend, balance.gain, Cut::kQkv);
    }
  }
  if (config.head_norm) {
    std::vector<float> gains = tensors.head_norm();
    if (int8_cache) balance_head_norm(config, gains);
    layer.head_norm = load_values(backend, gains, Cut::kQkv);
  }
  layer.attention_out = backend.load_matrix(std::array{tensors.attention_out()}, format, Cut::kHeads);
  if (config.output_bias) layer.out_bias = {config.hidden_size, load_values(backend, tensors.output_bias())};
  layer.mlp_norm = load_values(backend, tensors.mlp_norm());
  const auto [gate, up] = tensors.gate_and_up();
  layer.gate_and_up = backend.load_gated_matrix(gate, up, format);
  layer.down = backend.load_matrix(std::array{tensors.down()}, format, Cut::kMlp);
  return layer;
}

void Llama::run_operations() {
  Backend& backend = *backend_;
  backend.embed(*embedding_, *residual_);
  backend.reduce(*residual_);
  for (int index = 0; index < std::ssize(layers_); ++index) {
    const Layer& layer = layers_[index];
    backend.add_rms_norm(*residual_, index > 0 ? update_.get() : nullptr, *layer.attention_norm, epsilon_,
                         *normed_);
    backend.linear(*normed_, *layer.qkv, *qkv_);
    if (layer.qkv_bias) backend.add_bias(*qkv_, *layer.qkv_bias);
    if (layer.head_norm) backend.normalize_heads(*qkv_, *layer.head_norm, epsilon_);
    backend.attend(index, *qkv_, *attended_);
    if (&layer == &layers_.back()) {  // All keys and values are stored: only rows with logits still matter.
      backend.keep_output_rows(*attended_);
      backend.keep_output_rows(*residual_);
    }
    backend.linear(*attended_, *layer.attention_out, *update_);
    backend.reduce(*update_);
    if (layer.out_bias) backend.add_bias(*update_, *layer.out_bias);
    backend.add_rms_norm(*residual_, update_.get(), *layer.mlp_norm, epsilon_, *normed_);
    backend.gated_linear(*normed_, *layer.gate_and_up, *gated_);
    backend.linear(*gated_, *layer.down, *update_);
    backend.reduce(*update_);
  }
  backend.add_rms_norm(*residual_, update_.get(), *final_norm_, epsilon_, *normed_);
}

std::span<const SampleResult> Llama::sample() {
  backend_->sample();
  return backend_->finish_step();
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

Partition partition_of(const ModelConfig& config) {
  return {config.query_heads, config.kv_heads, config.mlp_size, config.vocab_size};
}

std::int64_t weight_bytes(const ModelConfig& config, ElementType type, WeightFormat format, int ranks) {
  const RankPart part = partition_of(config).part(0, ranks);
  const std::int64_t attention = 2 * (part.query_heads.count + part.kv_heads.count) * config.head_dim;
  const std::int64_t layer = attention + 3 * part.mlp_columns.count;
  const std::int64_t vocabulary = part.vocabulary.count * (config.tied_embeddings ? 1 : 2);
  return matrix_bytes(config.layers * layer * config.hidden_size, type, format) +
         matrix_bytes(vocabulary * config.hidden_size, type, vocabulary_format(format));
}

std::vector<float> rope_table(const ModelConfig& config, int positions) {
  const std::vector<float>& frequencies = config.rope_frequencies;
  const std::size_t half = frequencies.size();
  std::vector<float> table(2 * half * positions);
  for (int position = 0; position < positions; ++position) {
    for (std::size_t i = 0; i < half; ++i) {
      // Rounded to a float, as it was in training.
      const double angle = static_cast<float>(position) * frequencies[i];
      const double magnitude = config.rope_magnitude_of(i);
      table[2 * half * position + i] = static_cast<float>(magnitude * std::cos(angle));
      table[2 * half * position + half + i] = static_cast<float>(magnitude * std::sin(angle));
    }
  }
  return table;
}

}  // namespace quire
