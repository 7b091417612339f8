#include <fmt/ranges.h>

#include "model/blocks/blocks.h"

namespace quire::blocks {
namespace {

// transformers renames every family's experts as Qwen's, and may save them so.
ExpertLayout expert_layout(const ProgramWriter& out, const Layer& layer) {
  const ExpertLayout renamed;
  return out.weights().contains(layer.name(renamed.router)) ? renamed : out.names().experts;
}

// One of a layer's two expert weights: gate and up, or down.
struct ExpertSource {
  std::string module;
  std::string stack;  // The tensor that holds it for all routed experts, if they come so.
  bool is_stacked;
  bool is_transposed;
  std::vector<std::string> parts;  // Otherwise these follow `module` and an expert's number.
  int outputs;                     // Of each part.
  int inputs;
  TensorSource shared;  // The whole of the shared expert, if there is one.

  int rows() const { return static_cast<int>(parts.size()) * outputs; }

  TensorSource of_expert(int expert) const {
    TensorSource source{.inputs = inputs};
    for (const std::string& part : parts) {
      source.parts.emplace_back(fmt::format("{}.{}.{}.weight", module, expert, part), outputs);
    }
    return source;
  }

  std::string first_tensor() const { return is_stacked ? stack : of_expert(0).parts.front().name; }

  // One expert's rows of a stack, as its parts.
  std::vector<Tensor> split(const Tensor& rows) const {
    const int blocks = is_transposed && parts.size() > 1 ? outputs : 1;
    std::vector<Tensor> views;
    for (const TensorPart& part : parts_of({stack}, std::vector(parts.size(), outputs), blocks)) {
      views.push_back(rows_of(rows, part));
    }
    return views;
  }

  void load_routed(Weights& from, Backend& to, WeightId id, int experts) const {
    const int stored_rows = is_transposed ? inputs : rows();
    const Tensor all =
        is_stacked ? from.stack(stack, experts, stored_rows, is_transposed ? rows() : inputs) : Tensor();
    for (int expert = 0; expert < experts; ++expert) {
      if (is_stacked) {
        const Tensor stored = rows_of(all, expert * stored_rows, stored_rows);
        to.write(id, expert, split(is_transposed ? transposed(stored) : stored));
      } else {
        to.write(id, expert, of_expert(expert).read_matrix(from));
      }
    }
  }

  // Each takes some of the shared expert's width, which gate and up have as outputs and down as inputs.
  void load_shared(Weights& from, Backend& to, WeightId id, const Routing& routing) const {
    const std::vector<Tensor> whole = shared.read_matrix(from);
    const bool is_down = parts.size() == 1;
    for (int piece = 0; piece < routing.shared_experts; ++piece) {
      std::vector<Tensor> pieces = whole;
      for (Tensor& part : pieces)
        part =
            block_of(part, {is_down ? 0 : piece * outputs, outputs}, {is_down ? piece * inputs : 0, inputs});
      to.write(id, routing.experts + piece, pieces);
    }
  }
};

WeightId expert_matrix(ProgramWriter& out, const ExpertSource& source, const Routing& routing,
                       std::vector<Range> outputs, Range inputs) {
  const bool has_shared = routing.shared_experts > 0;
  const WeightId id = out.declare_matrix(
      {.source = fmt::format("{}{}{}", source.stack, source.is_transposed ? ", transposed" : "",
                             has_shared ? ", " + source.shared.text() : ""),
       .kind = source.parts.size() > 1 ? WeightDecl::Kind::kGated : WeightDecl::Kind::kMatrix,
       .outputs = std::move(outputs),
       .inputs = inputs,
       .format = out.options().precision.weights,
       .experts = routing.all_experts()},
      source.first_tensor());
  out.add_loader([=](Weights& from, Backend& to) {
    source.load_routed(from, to, id, routing.experts);
    if (has_shared) source.load_shared(from, to, id, routing);
  });
  return id;
}

WeightId expert_bias(ProgramWriter& out, const ExpertSource& source, int experts,
                     std::vector<Range> outputs) {
  const std::string name = source.stack + "_bias";
  const WeightId id = out.declare({.source = name, .outputs = std::move(outputs), .experts = experts});
  out.add_loader([=](Weights& from, Backend& to) {
    const Tensor all = from.matrix(name, experts, source.rows());
    for (int expert = 0; expert < experts; ++expert) {
      std::vector<float> values;
      for (const Tensor& part : source.split(transposed(rows_of(all, expert, 1)))) {
        std::ranges::copy(floats_of(part), std::back_inserter(values));
      }
      write_floats(to, id, values, expert);
    }
  });
  return id;
}

}  // namespace

ValueId add_router(ProgramWriter& out, const Layer& layer) {
  const ExpertsSpec& spec = *layer.spec.experts;
  const std::string router = expert_layout(out, layer).router;
  TensorSource source{{{layer.name(router), spec.count}}, out.model().hidden_size};
  if (spec.shared_size > 0) source.parts.emplace_back(layer.name("mlp.shared_expert_gate"), 1);
  const int columns = spec.routing().score_columns();
  const ValueId scores = out.value("scores", {columns, true});
  out.add(op::Linear{ProgramWriter::Role::kOther, ProgramWriter::kNormed,
                     out.plain_matrix(source, {{0, columns}}), scores});
  if (spec.biases) out.add(op::Bias{scores, out.vector({{{layer.name(router, ".bias"), spec.count}}})});
  return scores;
}

void add_experts(ProgramWriter& out, const Layer& layer, ValueId scores, std::optional<WeightId> scales,
                 ValueId sum) {
  const ExpertsSpec& spec = *layer.spec.experts;
  const ExpertLayout names = expert_layout(out, layer);
  const int hidden = out.model().hidden_size;
  const std::string module = layer.prefix + names.module;
  const bool is_stacked = out.weights().contains(module + ".gate_up_proj");
  const auto shared = [&](const std::string& part) { return layer.name("mlp.shared_expert." + part); };
  const std::vector shared_sizes{spec.shared_size, spec.shared_size};
  const ExpertSource gate_up{
      .module = module,
      .stack = module + ".gate_up_proj",
      .is_stacked = is_stacked,
      .is_transposed = names.transposed,
      .parts = names.gate_and_up,
      .outputs = spec.size,
      .inputs = hidden,
      .shared = {parts_of({shared("gate_proj"), shared("up_proj")}, shared_sizes), hidden}};
  const ExpertSource down{.module = module,
                          .stack = module + ".down_proj",
                          .is_stacked = is_stacked,
                          .is_transposed = names.transposed,
                          .parts = {names.down},
                          .outputs = hidden,
                          .inputs = spec.size,
                          .shared = {{{shared("down_proj"), hidden}}, spec.shared_size}};

  const Range own = layer.part.expert_columns;
  const std::vector own_gate_up{own, own.after(spec.size)};
  op::Experts op{.in = ProgramWriter::kNormed,
                 .scores = scores,
                 .routing = spec.routing(),
                 .gate_up = expert_matrix(out, gate_up, spec.routing(), own_gate_up, {0, hidden}),
                 .down = expert_matrix(out, down, spec.routing(), {{0, hidden}}, own),
                 .activation = out.model().activation,
                 .out = sum,
                 .scales = scales};
  if (spec.biases) {
    op.gate_up_bias = expert_bias(out, gate_up, spec.count, own_gate_up);
    // Every rank declares it, so that all have the same weights, but the sum takes it once.
    const WeightId down_bias = expert_bias(out, down, spec.count, {{0, hidden}});
    if (out.options().shard.rank == 0) op.down_bias = down_bias;
  }
  out.add(op);
  out.add_all_reduce(sum);
}

}  // namespace quire::blocks
