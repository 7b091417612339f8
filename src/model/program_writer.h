// A Program as it is being written: its ops so far, their values, and their weights with how to load them.
// build.cpp and the files in blocks/ say which ops a model has.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/build.h"
#include "model/tensors.h"

namespace quire {

// How a matrix is kept: in a scheme, or else in a type. Only parts of one form can be stacked into a weight.
struct WeightForm {
  ElementType type = ElementType::kFloat32;
  std::optional<Scheme> scheme;

  bool operator==(const WeightForm&) const = default;
};

class ProgramWriter {
 public:
  using Kind = WeightDecl::Kind;
  using Role = op::Linear::Role;
  using Loader = std::function<void(Weights&, WeightSink&)>;
  using ReadVector = std::function<std::vector<float>(Weights&)>;

  // The running sum of the updates, its last norm, and the update that the next norm adds to it.
  static constexpr ValueId kResidual = 0;
  static constexpr ValueId kNormed = 1;
  static constexpr ValueId kUpdate = 2;

  ProgramWriter(const ModelSpec& model, const Weights& weights, const BuildOptions& options);
  BuiltModel finish(const std::variant<LmHead, PooledRows>& head);  // Once.

  const ModelSpec& model() const { return *model_; }
  const Weights& weights() const { return *weights_; }
  const BuildOptions& options() const { return *options_; }
  const TensorLayout& names() const { return names_; }
  const TensorLayout& adapter_names() const { return built_.adapter_targets.names; }
  bool has_adapters() const { return options_->adapters.count > 0; }

  // The ops.

  void add(const Op& op);
  void add_all_reduce(ValueId sums);

  // kNormed = the norm of the residual, which first takes any update that waits.
  void add_norm(const TensorSource& weight);
  void add_norm_in_place(ValueId value, const TensorSource& weight, std::optional<ValueId> update = {});

  // out = kNormed * transpose(these `outputs` of the source, which ascend). It takes a GEMM for each form.
  void add_projection(Role role, const TensorSource& source, const std::vector<Range>& outputs, ValueId out);

  // If the program has adapters, they add to what the ops before made of these `outputs` and `inputs` of the
  // source, which is in adapter_names().
  void add_lora(ValueId in, const TensorSource& source, const std::vector<Range>& outputs, Range inputs,
                ValueId out, const std::optional<op::Lora::Gating>& gating = {});

  // out = in * transpose(these `inputs` of the source), with adapters. The source is all of one module, which
  // every layout names alike.
  void add_module(Role role, ValueId in, const TensorSource& source, Range inputs, ValueId out);

  // The same into kUpdate. A rank has some of this GEMM's inputs, and so a share of each sum.
  void add_update(Role role, ValueId in, const TensorSource& source, Range inputs);

  // kUpdate is complete, and waits for the next op that reads the residual.
  void offer_update() { update_ = kUpdate; }
  std::optional<ValueId> take_update();

  // What they work on. Layers share a value where it has the same use and width.

  ValueId value(std::string_view use, ValueShape shape);
  PositionsId positions(const PositionEncoding& encoding);

  // The weights. `outputs` and `inputs` are this rank's.

  TensorSource norm(const std::string& module, int size) const;
  WeightId vector(const TensorSource& source, std::vector<Range> outputs);
  WeightId vector(const TensorSource& source);  // Whole.
  WeightId vector(std::string source, std::vector<Range> outputs, ReadVector read);
  WeightId constant(float number);
  WeightId matrix(const TensorSource& source, std::vector<Range> outputs, Range inputs,
                  Kind kind = Kind::kMatrix);
  WeightId whole_matrix(const TensorSource& source);
  // One whose few outputs steer the model, and which --quantization leaves alone, as that would save nothing.
  WeightId steering_matrix(const TensorSource& source, std::vector<Range> outputs);
  WeightId vocabulary_matrix(const std::string& name, int columns, bool normalized = false);

  // What the tensor of a layer's matrix becomes.
  WeightForm form_of(const std::string& tensor) const { return form_of(tensor, options_->precision.weights); }

  // For weights that the caller loads itself. A matrix takes the form of the tensor `like`.
  WeightId declare(WeightDecl weight);
  WeightId declare_matrix(WeightDecl weight, const std::string& like);
  void add_loader(Loader loader) { built_.loaders.push_back(std::move(loader)); }

 private:
  WeightForm form_of(const std::string& tensor, const std::optional<Scheme>& if_plain) const;
  WeightId declare(WeightDecl weight, const WeightForm& form);

  const ModelSpec* model_;
  const Weights* weights_;
  const BuildOptions* options_;
  TensorLayout names_;
  ElementType usual_type_;
  std::map<std::pair<std::string_view, int>, ValueId> values_;
  std::optional<ValueId> update_;
  bool has_only_output_rows_ = false;
  BuiltModel built_;
};

void write_floats(WeightSink& sink, WeightId weight, std::span<const float> values, int expert = 0);

}  // namespace quire
