#include <fmt/format.h>

#include "model/blocks/blocks.h"

namespace quire::blocks {
namespace {

// Checkpoints that came from TensorFlow call the two gamma and beta.
void add_layer_norm(ProgramWriter& out, const std::string& module) {
  const auto vector = [&](const char* name, const char* old_name) {
    const std::string tensor = module + (out.weights().contains(module + old_name) ? old_name : name);
    return out.vector({{{tensor, out.model().hidden_size}}});
  };
  out.add(op::LayerNorm{ProgramWriter::kResidual, out.take_update(), vector(".weight", ".gamma"),
                        vector(".bias", ".beta"), out.model().norm_epsilon, ProgramWriter::kNormed});
}

void add_embeddings(ProgramWriter& out) {
  const ModelSpec& model = out.model();
  const int hidden = model.hidden_size;
  const std::string prefix = out.names().prefix + "embeddings.";
  const auto table = [&](const char* module, int rows) {
    const std::string name = prefix + module + ".weight";
    return out.vector(name, {{0, rows * hidden}},
                      [=](Weights& from) { return floats_of(from.matrix(name, rows, hidden)); });
  };
  out.add(
      op::Embed{out.vocabulary_matrix(prefix + "word_embeddings.weight", hidden), ProgramWriter::kResidual});
  out.add(
      op::EmbedPositions{ProgramWriter::kResidual,
                         table("position_embeddings", model.encoder->first_position() + model.max_positions),
                         table("token_type_embeddings", model.encoder->token_types)});
  add_layer_norm(out, prefix + "LayerNorm");
}

void add_encoder_layer(ProgramWriter& out, const Layer& layer, bool keeps_one_row) {
  using Role = ProgramWriter::Role;
  const ModelSpec& model = out.model();
  const int hidden = model.hidden_size;
  const int size = layer.spec.mlp.size;
  const EncoderHeads heads{layer.spec.attention.query_heads, layer.spec.attention.head_dim};
  const int width = heads.columns();
  // Each of `modules` has so many outputs.
  const auto linear = [&](op::Linear op, const std::vector<std::string>& modules, int outputs, int inputs) {
    const std::vector<int> rows(modules.size(), outputs);
    op.matrix = out.whole_matrix({parts_of(layer.names(modules), rows), inputs});
    op.bias = out.vector({parts_of(layer.names(modules, ".bias"), rows)});
    out.add(op);
  };
  const auto add_to_residual = [&](Role role, ValueId in, const std::string& module, int inputs) {
    linear({.role = role, .in = in, .out = ProgramWriter::kUpdate}, {module + ".dense"}, hidden, inputs);
    out.offer_update();
    add_layer_norm(out, layer.prefix + module + ".LayerNorm");
  };

  const ValueId qkv = out.value("qkv", {3 * width});
  const ValueId attended = out.value("attended", {width});
  linear({.role = Role::kQkv, .in = ProgramWriter::kNormed, .out = qkv},
         {"attention.self.query", "attention.self.key", "attention.self.value"}, width, hidden);
  out.add(op::EncoderAttention{qkv, heads, attended});
  if (keeps_one_row) {
    out.add(op::KeepOutputRows{attended});
    out.add(op::KeepOutputRows{ProgramWriter::kResidual});
  }
  add_to_residual(Role::kAttentionOut, attended, "attention.output", width);

  const ValueId inner = out.value("inner", {size});
  linear({.role = Role::kGateUp,
          .in = ProgramWriter::kNormed,
          .out = inner,
          .nonlinearity = model.encoder->activation},
         {"intermediate.dense"}, size, hidden);
  add_to_residual(Role::kDown, inner, "output", size);
}

}  // namespace

void add_encoder(ProgramWriter& out) {
  const ModelSpec& model = out.model();
  add_embeddings(out);
  for (int index = 0; const LayerSpec& spec : model.layers) {
    const Layer layer{spec, {}, index, fmt::format("{}encoder.layer.{}.", out.names().prefix, index)};
    ++index;
    add_encoder_layer(out, layer, index == std::ssize(model.layers) && model.pooler->takes_one_row());
  }
}

}  // namespace quire::blocks
