// Every rank computes all of this but the lookup, as it is too small to be worth an all-reduce in each layer.
#include <cmath>
#include <numbers>

#include "model/blocks/blocks.h"

namespace quire::blocks {

// inputs = (table[token] * sqrt(size) + RMSNorm(projection / sqrt(hidden))) / sqrt(2), for each layer. The
// projection's factor goes into the norm's epsilon, and the table's into the norm's weight and the last
// factor.
ValueId add_layer_inputs(ProgramWriter& out) {
  const ModelSpec& model = out.model();
  const std::string& prefix = out.names().prefix;
  const int size = model.layer_input_size;
  const int layers = static_cast<int>(model.layers.size());
  const int columns = layers * size;
  const float table_scale = round_to(out.options().precision.dtype, static_cast<float>(std::sqrt(size)));
  const ValueId inputs = out.value("layer inputs", {columns, true});
  const ValueId projected = out.value("projected embeddings", {columns, true});

  out.add(op::Embed{out.vocabulary_matrix(prefix + "embed_tokens_per_layer.weight", columns), inputs});
  out.add_all_reduce(inputs);
  const TensorSource projection{{{prefix + "per_layer_model_projection.weight", columns}}, model.hidden_size};
  out.add_module(ProgramWriter::Role::kOther, ProgramWriter::kNormed, projection, {0, model.hidden_size},
                 projected);
  TensorSource norm = out.norm(prefix + "per_layer_projection_norm", size);
  norm.scale = 1 / table_scale;
  out.add(op::HeadNorm{projected, layers, size, out.vector(norm, std::vector(layers, Range{0, size})),
                       model.norm_epsilon * static_cast<float>(model.hidden_size)});
  out.add(op::Add{inputs, projected, out.constant(table_scale / std::numbers::sqrt2_v<float>)});
  return inputs;
}

void add_layer_input(ProgramWriter& out, const Layer& layer, ValueId inputs) {
  constexpr auto kRole = ProgramWriter::Role::kOther;
  const int hidden = out.model().hidden_size;
  const int size = out.model().layer_input_size;
  const ValueId gate = out.value("layer input gate", {size});
  out.add(
      op::Add{.sum = ProgramWriter::kResidual, .update = out.take_update(), .copy = ProgramWriter::kNormed});
  out.add_module(kRole, ProgramWriter::kNormed, {{{layer.name("per_layer_input_gate"), size}}, hidden},
                 {0, hidden}, gate);
  out.add(op::Gate{GateFunction::kGelu, gate, inputs, layer.index * size});
  out.add_module(kRole, gate, {{{layer.name("per_layer_projection"), hidden}}, size}, {0, size},
                 ProgramWriter::kUpdate);
  out.add_norm_in_place(ProgramWriter::kUpdate, out.norm(layer.prefix + "post_per_layer_input_norm", hidden));
  out.offer_update();
}

}  // namespace quire::blocks
