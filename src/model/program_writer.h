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

class ProgramWriter {
 public:
  using Kind = WeightDecl::Kind;
  using Role = op::Linear::Role;
  using Loader = std::function<void(Weights&, Backend&)>;
  using ReadVector = std::function<std::vector<float>(Weights&)>;

  // The running sum of the updates, its last norm, and the update that the next norm adds to it.
  static constexpr ValueId kResidual = 0;
  static constexpr ValueId kNormed = 1;
  static constexpr ValueId kUpdate = 2;

  ProgramWriter(const ModelSpec& model, const Weights& weights, const BuildOptions& options);
  BuiltModel finish(const LmHead& head) &&;

  const ModelSpec& model() const { return *model_; }
  const Weights& weights() const { return *weights_; }
  const BuildOptions& options() const { return *options_; }
  const TensorLayout& names() const { return names_; }

  // The ops.

  void add(const Op& op) { built_.program.ops.push_back(op); }
  void add_all_reduce(ValueId sums);

  // kNormed = the norm of the residual, which first takes any update that waits.
  void add_norm(const TensorSource& weight);
  void add_norm_in_place(ValueId value, const TensorSource& weight, std::optional<ValueId> update = {});

  // kUpdate = in * transpose(matrix). A rank has some of this GEMM's inputs, and so a share of each sum.
  void add_update(Role role, ValueId in, WeightId matrix);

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
  // One whose few outputs steer the model, and which would save nothing if it were quantized.
  WeightId plain_matrix(const TensorSource& source, std::vector<Range> outputs);
  WeightId vocabulary_matrix(const std::string& name, int columns, bool normalized = false);

  // For weights that the caller loads itself. A plain matrix takes its type from the tensor `typed_as`.
  WeightId declare(WeightDecl weight);
  WeightId declare_matrix(WeightDecl weight, const std::string& typed_as);
  void add_loader(Loader loader) { built_.loaders.push_back(std::move(loader)); }

 private:
  WeightId load_matrix(WeightDecl weight, const TensorSource& source);

  const ModelSpec* model_;
  const Weights* weights_;
  const BuildOptions* options_;
  TensorLayout names_;
  ElementType usual_type_;
  std::map<std::pair<std::string_view, int>, ValueId> values_;
  std::optional<ValueId> update_;
  BuiltModel built_;
};

void write_floats(Backend& backend, WeightId weight, std::span<const float> values, int expert = 0);

}  // namespace quire
