#include "model/build.h"

#include <fmt/format.h>

#include <cmath>

#include "model/blocks/blocks.h"
#include "model/cache_groups.h"

namespace quire {
namespace {

constexpr ValueId kResidual = ProgramWriter::kResidual;
constexpr ValueId kUpdate = ProgramWriter::kUpdate;

struct VocabularyTensors {
  std::string embedding;
  std::string head;
};

// As in transformers, tying only stands in for whichever of the two matrices the checkpoint lacks.
VocabularyTensors vocabulary_tensors(const ProgramWriter& out) {
  const ModelSpec& model = out.model();
  const Weights& weights = out.weights();
  std::string embedding = out.names().prefix + "embed_tokens.weight";
  std::string head = out.names().lm_head + ".weight";
  const bool tied = model.tied_embeddings && !model.normalized_head && !weights.holds_apart(embedding, head);
  if (tied && weights.contains(head) && !weights.contains(embedding)) embedding = head;
  if (tied) head = embedding;
  return {embedding, head};
}

// As in transformers, the embeddings' factor is rounded to the dtype.
void add_embedding(ProgramWriter& out, WeightId table) {
  const ModelSpec& model = out.model();
  const int hidden = model.hidden_size;
  out.add(op::Embed{table, kResidual});
  out.add_all_reduce(kResidual);
  if (model.scaled_embeddings) {
    const float factor = round_to(out.options().precision.dtype, static_cast<float>(std::sqrt(hidden)));
    out.add(op::Add{.sum = kResidual, .factor = out.constant(factor), .copy = ProgramWriter::kNormed});
  }
}

void add_layer(ProgramWriter& out, const blocks::Layer& layer, int cache_group,
               std::optional<ValueId> layer_inputs) {
  const ModelSpec& model = out.model();
  const int hidden = model.hidden_size;
  out.add_norm(out.norm(layer.prefix + out.names().attention_norm, hidden));
  const blocks::Mixed mixed =
      layer.spec.gated_delta ? add_gated_delta(out, layer) : add_attention(out, layer, cache_group);
  if (&layer.spec == &model.layers.back()) {  // All keys, values and states are stored.
    out.add(op::KeepOutputRows{mixed.value});
    out.add(op::KeepOutputRows{kResidual});
    if (layer_inputs) out.add(op::KeepOutputRows{*layer_inputs});
  }
  out.add_update(ProgramWriter::Role::kAttentionOut, mixed.value, mixed.projection, mixed.inputs);
  if (!layer.spec.gated_delta && layer.spec.attention.output_bias) {
    out.add(op::Bias{kUpdate, out.vector({{{layer.name("self_attn.o_proj", ".bias"), hidden}}})});
  }
  if (model.normed_updates) {
    out.add_norm_in_place(kUpdate, out.norm(layer.prefix + "post_attention_layernorm", hidden));
  }
  out.offer_update();

  add_feed_forward(out, layer);
  if (layer_inputs) add_layer_input(out, layer, *layer_inputs);
  if (model.scaled_layers) {
    out.add(op::Add{kResidual, out.take_update(), out.vector({{{layer.name("layer_scalar", ""), 1}}})});
  }
}

BuiltModel build_decoder(ProgramWriter& out) {
  const ModelSpec& model = out.model();
  const BuildOptions& options = out.options();
  const VocabularyTensors tensors = vocabulary_tensors(out);
  const WeightId table = out.vocabulary_matrix(tensors.embedding, model.hidden_size);
  add_embedding(out, table);
  std::optional<ValueId> layer_inputs;
  if (model.layer_input_size > 0) layer_inputs = blocks::add_layer_inputs(out);
  const std::vector<int> groups = assign_cache_groups(model, options.cache_windows);
  for (int index = 0; const LayerSpec& spec : model.layers) {
    const blocks::Layer layer{spec, part_of(spec, options.shard), index,
                              blocks::layer_prefix(out.names(), index)};
    add_layer(out, layer, groups[index++], layer_inputs);
  }
  const TensorSource last_norm = out.norm(out.names().prefix + "norm", model.hidden_size);
  if (model.pooler) {
    out.add_norm_in_place(kResidual, last_norm, out.take_update());
    return out.finish(blocks::add_pooler(out, tensors.head));
  }
  out.add_norm(last_norm);
  const WeightId head = tensors.head == tensors.embedding
                            ? table
                            : out.vocabulary_matrix(tensors.head, model.hidden_size, model.normalized_head);
  return out.finish(LmHead{ProgramWriter::kNormed, head, model.logit_cap});
}

}  // namespace

std::string blocks::layer_prefix(const TensorLayout& names, int layer) {
  return fmt::format("{}layers.{}.", names.prefix, layer);
}

BuiltModel build(const ModelSpec& model, const Weights& weights, const BuildOptions& options) {
  ProgramWriter out(model, weights, options);
  if (!model.encoder) return build_decoder(out);
  blocks::add_encoder(out);
  return out.finish(blocks::add_pooler(out, /*lm_head=*/""));
}

}  // namespace quire
