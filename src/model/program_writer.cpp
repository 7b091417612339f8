#include "model/program_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "checkpoint/quantize.h"

namespace quire {
namespace {

Range all_rows(const TensorSource& source) {
  int rows = 0;
  for (const TensorPart& part : source.parts) rows += part.rows();
  return {0, rows};
}

// What `ranges` have in common with `span`, counted from its start.
std::vector<Range> ranges_within(const std::vector<Range>& ranges, Range span) {
  std::vector<Range> common;
  for (const Range& range : ranges) {
    const int first = std::max(range.first, span.first);
    const int count = std::min(range.end(), span.end()) - first;
    if (count > 0) common.push_back({first - span.first, count});
  }
  return common;
}

}  // namespace

ProgramWriter::ProgramWriter(const ModelSpec& model, const Weights& weights, const BuildOptions& options)
    : model_(&model),
      weights_(&weights),
      options_(&options),
      names_(locate_text_model(model.tensors, weights)),
      usual_type_(weights.main_type()) {
  built_.program = {.dtype = options.precision.dtype,
                    .rounds_activations = options.precision.rounds_activations,
                    .vocab_size = options.vocab_size.value_or(model.vocab_size),
                    .shard = options.shard,
                    .values = {{model.hidden_size, true}, {model.hidden_size}, {model.hidden_size, true}},
                    .cache = {.format = options.precision.cache,
                              .groups = model.encoder ? 0 : static_cast<int>(options.cache_windows.size()),
                              .page_tokens = options.page_tokens,
                              .held_tokens = options.held_tokens}};
  built_.adapter_targets = {.names = model.adapter_tensors.value_or(model.tensors),
                            .type = options.precision.dtype,
                            .max_rank = options.adapters.max_rank};
}

BuiltModel ProgramWriter::finish(const std::variant<LmHead, PooledRows>& head) {
  built_.program.head = head;
  return std::move(built_);
}

void ProgramWriter::add(const Op& op) {
  if (std::holds_alternative<op::KeepOutputRows>(op)) has_only_output_rows_ = true;
  built_.program.ops.push_back(op);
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

void ProgramWriter::add_projection(Role role, const TensorSource& source, const std::vector<Range>& outputs,
                                   ValueId out) {
  int first_row = 0;
  int first_column = 0;
  for (auto part = source.parts.begin(); part != source.parts.end();) {
    if (first_column % op::kColumnUnit != 0) {
      fail("{} is not stored like the one that it follows, which needs a multiple of {} rows before it",
           weights_->where(part->name), op::kColumnUnit);
    }
    const WeightForm form = form_of(part->name);
    const auto end =
        std::find_if(part, source.parts.end(), [&](const auto& one) { return form_of(one.name) != form; });
    const TensorSource alike{{part, end}, source.inputs};
    const Range rows = all_rows(alike).after(first_row);
    const WeightId id = matrix(alike, ranges_within(outputs, rows), {0, source.inputs});
    add(op::Linear{.role = role, .in = kNormed, .matrix = id, .out = out, .first_column = first_column});
    first_row = rows.end();
    first_column += built_.program.weights[id].rows();
    part = end;
  }
}

void ProgramWriter::add_lora(ValueId in, const TensorSource& source, const std::vector<Range>& outputs,
                             Range inputs, ValueId out, const std::optional<op::Lora::Gating>& gating) {
  if (!has_adapters()) return;
  AdapterTarget target{source};
  std::vector<int> part_columns;
  for (int first = 0; TensorPart& part : target.source.parts) {
    int& columns = part_columns.emplace_back();
    for (const Range& own : ranges_within(outputs, {first, part.rows()})) columns += own.count;
    first += part.rows();
    part.name = part.name.substr(names_.prefix.size(), part.name.rfind('.') - names_.prefix.size());
  }
  AdapterTargets& targets = built_.adapter_targets;
  const int parts = static_cast<int>(part_columns.size());
  const int rank = targets.slot_rank();
  const int slots = options_->adapters.count;
  const std::string text = target.source.text();
  target.a = declare({text + ", LoRA A", Kind::kMatrix, {{0, parts * rank}}, inputs, targets.type, slots});
  target.b = declare({text + ", LoRA B", Kind::kMatrix, outputs, {0, rank}, targets.type, slots});
  target.ranks = declare({.source = text + ", LoRA ranks", .outputs = {{0, parts}}, .experts = slots});
  add(op::Lora{in, out, part_columns, target.a, target.b, target.ranks, has_only_output_rows_, gating});
  targets.ops.push_back(std::move(target));
}

void ProgramWriter::add_module(Role role, ValueId in, const TensorSource& source, Range inputs, ValueId out) {
  const std::vector outputs{all_rows(source)};
  add(op::Linear{role, in, matrix(source, outputs, inputs), out});
  add_lora(in, source, outputs, inputs, out);
}

void ProgramWriter::add_update(Role role, ValueId in, const TensorSource& source, Range inputs) {
  add_module(role, in, source, inputs, kUpdate);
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
  add_loader(
      [id, read = std::move(read)](Weights& from, WeightSink& to) { write_floats(to, id, read(from)); });
  return id;
}

WeightId ProgramWriter::constant(float number) {
  return vector(fmt::to_string(number), {{0, 1}}, [=](Weights&) { return std::vector{number}; });
}

WeightId ProgramWriter::matrix(const TensorSource& source, std::vector<Range> outputs, Range inputs,
                               Kind kind) {
  const WeightId id =
      declare_matrix({source.text(), kind, std::move(outputs), inputs}, source.parts.front().name);
  add_loader([=](Weights& from, WeightSink& to) { to.write(id, 0, source.read_matrix(from)); });
  return id;
}

WeightId ProgramWriter::whole_matrix(const TensorSource& source) {
  return matrix(source, {all_rows(source)}, {0, source.inputs});
}

// Parts of different forms meet in float32, which holds them all, and costs little for so few rows.
WeightId ProgramWriter::steering_matrix(const TensorSource& source, std::vector<Range> outputs) {
  WeightForm form = form_of(source.parts.front().name, std::nullopt);
  const bool is_mixed = std::ranges::any_of(
      source.parts, [&](const auto& part) { return form_of(part.name, std::nullopt) != form; });
  const Precision& precision = options_->precision;
  if (is_mixed) form = {precision.rounds_weights ? precision.dtype : ElementType::kFloat32};
  const WeightId id = declare({source.text(), Kind::kMatrix, std::move(outputs), {0, source.inputs}}, form);
  add_loader([=](Weights& from, WeightSink& to) {
    std::vector<Tensor> parts = source.read_matrix(from);
    if (is_mixed) std::ranges::transform(parts, parts.begin(), in_float32);
    to.write(id, 0, parts);
  });
  return id;
}

// Fewer bits than int8's cost the embedding and the LM head far more accuracy than they cost any layer.
WeightId ProgramWriter::vocabulary_matrix(const std::string& name, int columns, bool normalized) {
  const Precision& precision = options_->precision;
  if (normalized && weights_->scheme_of(name)) {
    fail("{} is quantized, so its rows cannot be normalized as the model needs", weights_->where(name));
  }
  WeightForm form = form_of(name, precision.weights ? std::optional(kInt8Scheme) : std::nullopt);
  const ElementType type = normalized && precision.dtype == ElementType::kFloat32
                               ? precision.dtype
                               : weights_->type_of(name).value_or(usual_type_);
  if (!form.scheme && !precision.rounds_weights) form.type = type;
  const WeightId id = declare(
      {name + (normalized ? ", normalized" : ""), Kind::kMatrix, {built_.program.own_tokens()}, {0, columns}},
      form);
  add_loader(
      [=, stored_rows = model_->vocab_size, rows = built_.program.vocab_size](Weights& from, WeightSink& to) {
        const Tensor stored = from.matrix(name, stored_rows, columns);
        to.write(id, 0, with_rows(normalized ? with_unit_rows(stored, type) : stored, rows));
      });
  return id;
}

WeightId ProgramWriter::declare(WeightDecl weight) {
  built_.program.weights.push_back(std::move(weight));
  return static_cast<WeightId>(built_.program.weights.size()) - 1;
}

WeightId ProgramWriter::declare_matrix(WeightDecl weight, const std::string& like) {
  WeightForm form = form_of(like);
  if (const std::optional<Scheme> stored = weights_->scheme_of(like)) {
    if (weight.inputs.first % kBlockWeights != 0) {
      fail("{} is quantized in blocks of {} inputs, but {} GPUs would cut it at input {}",
           weights_->where(like), kBlockWeights, options_->shard.ranks, weight.inputs.first);
    }
    form.scheme = stored->cut_at(weight.inputs.first);
  }
  return declare(std::move(weight), form);
}

WeightForm ProgramWriter::form_of(const std::string& tensor, const std::optional<Scheme>& if_plain) const {
  if (const std::optional<Scheme> stored = weights_->scheme_of(tensor)) return {.scheme = stored};
  if (if_plain) return {.scheme = if_plain};
  const Precision& precision = options_->precision;
  return {precision.rounds_weights ? precision.dtype : weights_->type_of(tensor).value_or(usual_type_)};
}

WeightId ProgramWriter::declare(WeightDecl weight, const WeightForm& form) {
  weight.type = form.type;
  weight.scheme = form.scheme;
  return declare(std::move(weight));
}

void write_floats(WeightSink& sink, WeightId weight, std::span<const float> values, int expert) {
  sink.write(weight, expert, std::array{view_of(values)});
}

}  // namespace quire
