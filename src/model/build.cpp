#include "model/build.h"

#include <fmt/format.h>

#include <cmath>

#include "model/blocks/blocks.h"
#include "model/cache_groups.h"

namespace quire {
namespace {

constexpr ValueId kResidual = ProgramWriter::kResidual;
constexpr ValueId kUpdate = ProgramWriter::kUpdate;

// As in transformers, tying only stands in for whichever of the two matrices the checkpoint lacks, and the
// embeddings' factor is rounded to the dtype.
LmHead add_vocabulary(ProgramWriter& out) {
  const ModelSpec& model = out.model();
  const Weights& weights = out.weights();
  const int hidden = model.hidden_size;
  const std::string embedding = out.names().prefix + "embed_tokens.weight";
  const std::string head = out.names().lm_head + ".weight";
  const bool tied = model.tied_embeddings && !model.normalized_head && !weights.holds_apart(embedding, head);
  const bool has_only_head = tied && weights.contains(head) && !weights.contains(embedding);
  const WeightId table = out.vocabulary_matrix(has_only_head ? head : embedding, hidden);
  const WeightId head_matrix = tied ? table : out.vocabulary_matrix(head, hidden, model.normalized_head);
  out.add(op::Embed{table, kResidual});
  out.add_all_reduce(kResidual);
  if (model.scaled_embeddings) {
    const float factor = round_to(out.options().precision.dtype, static_cast<float>(std::sqrt(hidden)));
    out.add(op::Add{.sum = kResidual, .factor = out.constant(factor), .copy = ProgramWriter::kNormed});
  }
  return {ProgramWriter::kNormed, head_matrix, model.logit_cap};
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
  out.add_update(ProgramWriter::Role::kAttentionOut, mixed.value,
                 out.matrix(mixed.projection, {{0, hidden}}, mixed.inputs));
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

}  // namespace

std::string blocks::layer_prefix(const TensorLayout& names, int layer) {
  return fmt::format("{}layers.{}.", names.prefix, layer);
}

BuiltModel build(const ModelSpec& model, const Weights& weights, const BuildOptions& options) {
  ProgramWriter out(model, weights, options);
  const LmHead head = add_vocabulary(out);
  std::optional<ValueId> layer_inputs;
  if (model.layer_input_size > 0) layer_inputs = blocks::add_layer_inputs(out);
  const std::vector<int> groups = assign_cache_groups(model, options.cache_windows);
  for (int index = 0; const LayerSpec& spec : model.layers) {
    const blocks::Layer layer{spec, part_of(spec, options.shard), index,
                              blocks::layer_prefix(out.names(), index)};
    add_layer(out, layer, groups[index++], layer_inputs);
  }
  out.add_norm(out.norm(out.names().prefix + "norm", model.hidden_size));
  return std::move(out).finish(head);
}

}  // namespace quire
