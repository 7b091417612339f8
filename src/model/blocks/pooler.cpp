#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "model/blocks/blocks.h"

namespace quire::blocks {
namespace {

// A GEMM takes no float32 value, and gives one.
ValueId add_head_layer(ProgramWriter& out, ValueId in, int inputs, op::Linear linear, int outputs) {
  linear.role = ProgramWriter::Role::kOther;
  linear.in = out.value("head input", {inputs});
  linear.out = out.value("head output", {outputs, true});
  out.add(op::Add{.sum = in, .copy = linear.in});
  out.add(linear);
  return linear.out;
}

// The difference of two logits needs only the difference of their rows of the LM head.
WeightId answer_matrix(ProgramWriter& out, const std::string& lm_head) {
  const ModelSpec& model = out.model();
  const PoolerSpec::Answers answers = model.pooler->answers.value();
  const Precision& precision = out.options().precision;
  const WeightId id =
      out.declare({fmt::format("{}, row {} less row {}", lm_head, answers.yes, answers.no.value_or(-1)),
                   WeightDecl::Kind::kMatrix,
                   {{0, 1}},
                   {0, model.hidden_size},
                   precision.rounds_weights ? precision.dtype : ElementType::kFloat32});
  out.add_loader([=, rows = model.vocab_size, columns = model.hidden_size](Weights& from, WeightSink& to) {
    const Tensor head = from.matrix(lm_head, rows, columns);
    std::vector<float> row = floats_of(rows_of(head, answers.yes, 1));
    if (answers.no)
      std::ranges::transform(row, floats_of(rows_of(head, *answers.no, 1)), row.begin(), std::minus());
    write_floats(to, id, row);
  });
  return id;
}

}  // namespace

PooledRows add_pooler(ProgramWriter& out, const std::string& lm_head) {
  const PoolerSpec& pooler = *out.model().pooler;
  int columns = out.model().hidden_size;
  ValueId value = ProgramWriter::kResidual;
  if (!pooler.takes_one_row()) {
    value = out.value("pooled", {columns, true});
    out.add(op::Pool{ProgramWriter::kResidual,
                     pooler.mode == PoolerSpec::Mode::kMax ? RowPooling::kMax : RowPooling::kMean, value});
  }
  if (pooler.ranks_by_answer)
    return {add_head_layer(out, value, columns, {.matrix = answer_matrix(out, lm_head)}, 1)};
  for (const DenseSpec& dense : pooler.dense) {
    const std::string module = dense.folder + dense.module;
    op::Linear linear{
        .matrix = out.steering_matrix({{{module + ".weight", dense.outputs}}, columns}, {{0, dense.outputs}}),
        .nonlinearity = dense.nonlinearity};
    if (dense.bias) linear.bias = out.vector({{{module + ".bias", dense.outputs}}});
    value = add_head_layer(out, value, columns, linear, dense.outputs);
    columns = dense.outputs;
  }
  return {value};
}

}  // namespace quire::blocks
