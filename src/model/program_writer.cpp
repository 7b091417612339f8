#include "model/program_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/quantize.h"

namespace quire {
namespace {

Range all_rows(const TensorSource& source) {
  int rows = 0;
  for (const TensorPart& part : source.parts) rows += part.blocks * part.in_block.count;
  return {0, rows};
}

}  // namespace

ProgramWriter::ProgramWriter(const ModelSpec& model, const Weights& weights, const BuildOptions& options)
    : model_(&model),
      weights_(&weights),
      options_(&options),
      names_(locate_text_model(model.tensors, weights)),
      usual_type_(weights.main_type()) {
  built_.program = {.dtype = options.precision.dtype,
                    .vocab_size = options.vocab_size.value_or(model.vocab_size),
                    .shard = options.shard,
                    .values = {{model.hidden_size, true}, {model.hidden_size}, {model.hidden_size, true}},
                    .cache = {.int8 = options.precision.int8_cache,
                              .groups = static_cast<int>(options.cache_windows.size()),
                              .page_tokens = options.page_tokens,
                              .held_tokens = options.held_tokens}};
}

BuiltModel ProgramWriter::finish(const LmHead& head) && {
  built_.program.head = head;
  return std::move(built_);
}

void ProgramWriter::add_all_reduce(ValueId sums) {
  if (options_->shard.ranks > 1) add(op::AllReduce{sums});
}

void ProgramWriter::add_norm(const TensorSource& weight) {
  add(op::Norm{kResidual, take_update(), vector(weight), model_->norm_epsilon, kNormed});
}

void ProgramWriter::add_norm_in_place(ValueId value, const TensorSource& weight,
                                      std::optional<ValueId> update) {
  add(op::Norm{value, update, vector(weight), model_->norm_epsilon, value});
}

void ProgramWriter::add_update(Role role, ValueId in, WeightId matrix) {
  add(op::Linear{role, in, matrix, kUpdate});
  add_all_reduce(kUpdate);
}

std::optional<ValueId> ProgramWriter::take_update() { return std::exchange(update_, {}); }

ValueId ProgramWriter::value(std::string_view use, ValueShape shape) {
  const auto [entry, is_new] = values_.try_emplace({use, shape.columns}, built_.program.values.size());
  if (is_new) built_.program.values.push_back(shape);
  return entry->second;
}

PositionsId ProgramWriter::positions(const PositionEncoding& encoding) {
  std::vector<PositionEncoding>& known = built_.program.positions;
  const auto index = std::ranges::find(known, encoding) - known.begin();
  if (index == std::ssize(known)) known.push_back(encoding);
  return static_cast<PositionsId>(index);
}

TensorSource ProgramWriter::norm(const std::string& module, int size) const {
  return {.parts = {{module + ".weight", size}}, .offset = names_.norm_offset};
}

WeightId ProgramWriter::vector(const TensorSource& source, std::vector<Range> outputs) {
  return vector(source.text(), std::move(outputs), [=](Weights& from) { return source.read_vector(from); });
}

WeightId ProgramWriter::vector(const TensorSource& source) { return vector(source, {all_rows(source)}); }

WeightId ProgramWriter::vector(std::string source, std::vector<Range> outputs, ReadVector read) {
  const WeightId id = declare({std::move(source), Kind::kVector, std::move(outputs)});
  add_loader([id, read = std::move(read)](Weights& from, Backend& to) { write_floats(to, id, read(from)); });
  return id;
}

WeightId ProgramWriter::constant(float number) {
  return vector(fmt::to_string(number), {{0, 1}}, [=](Weights&) { return std::vector{number}; });
}

WeightId ProgramWriter::matrix(const TensorSource& source, std::vector<Range> outputs, Range inputs,
                               Kind kind) {
  return load_matrix({source.text(), kind, std::move(outputs), inputs, options_->precision.weights}, source);
}

WeightId ProgramWriter::whole_matrix(const TensorSource& source) {
  return matrix(source, {all_rows(source)}, {0, source.inputs});
}

WeightId ProgramWriter::plain_matrix(const TensorSource& source, std::vector<Range> outputs) {
  return load_matrix({source.text(), Kind::kMatrix, std::move(outputs), {0, source.inputs}}, source);
}

// Four bits cost the embedding and the LM head far more accuracy than they cost any layer.
WeightId ProgramWriter::vocabulary_matrix(const std::string& name, int columns, bool normalized) {
  const Precision& precision = options_->precision;
  const WeightFormat format =
      precision.weights == WeightFormat::kInt4 ? WeightFormat::kInt8 : precision.weights;
  const WeightId id = declare_matrix({name + (normalized ? ", normalized" : ""),
                                      Kind::kMatrix,
                                      {built_.program.own_tokens()},
                                      {0, columns},
                                      format},
                                     name);
  const ElementType type = normalized && precision.dtype == ElementType::kFloat32
                               ? precision.dtype
                               : weights_->type_of(name).value_or(usual_type_);
  if (format == WeightFormat::kPlain && !precision.rounds_weights) built_.program.weights[id].type = type;
  add_loader(
      [=, stored_rows = model_->vocab_size, rows = built_.program.vocab_size](Weights& from, Backend& to) {
        const Tensor stored = from.matrix(name, stored_rows, columns);
        to.write(id, 0, with_rows(normalized ? with_unit_rows(stored, type) : stored, rows));
      });
  return id;
}

WeightId ProgramWriter::declare(WeightDecl weight) {
  built_.program.weights.push_back(std::move(weight));
  return static_cast<WeightId>(built_.program.weights.size()) - 1;
}

WeightId ProgramWriter::declare_matrix(WeightDecl weight, const std::string& typed_as) {
  if (weight.format == WeightFormat::kPlain) {
    const Precision& precision = options_->precision;
    weight.type =
        precision.rounds_weights ? precision.dtype : weights_->type_of(typed_as).value_or(usual_type_);
  } else {
    weight.scheme = weight.format == WeightFormat::kInt8 ? kInt8Scheme : kInt4Scheme;
  }
  return declare(std::move(weight));
}

WeightId ProgramWriter::load_matrix(WeightDecl weight, const TensorSource& source) {
  const WeightId id = declare_matrix(std::move(weight), source.parts.front().name);
  add_loader([=](Weights& from, Backend& to) { to.write(id, 0, source.read_matrix(from)); });
  return id;
}

void write_floats(Backend& backend, WeightId weight, std::span<const float> values, int expert) {
  backend.write(weight, expert, std::array{view_of(values)});
}

}  // namespace quire
