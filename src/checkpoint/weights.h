#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/quantized/quantization_config.h"
#include "checkpoint/tensor.h"

namespace quire {

// Named tensors. A missing or mis-shaped one fails with the file, the tensor and the cause.
class Weights {
 public:
  virtual ~Weights() = default;

  virtual Tensor matrix(const std::string& name, int rows, int columns) = 0;
  virtual Tensor vector(const std::string& name, int length) = 0;
  // A tensor [count][rows][columns], as one matrix with all their rows.
  virtual Tensor stack(const std::string& name, int count, int rows, int columns) = 0;
  virtual bool contains(const std::string& name) const = 0;

  // Neither if it is missing or of an unknown dtype, which reading it then reports. Only a matrix or a stack
  // has a scheme, and then it has no type. These read no weights, but scheme_of fails if the tensors fit no
  // scheme.
  virtual std::optional<ElementType> type_of(const std::string& name) const = 0;
  virtual std::optional<Scheme> scheme_of(const std::string& /*name*/) const { return std::nullopt; }

  // Whether both are there, and not as two names for the same stored tensor, as PyTorch saves tied weights.
  virtual bool holds_apart(const std::string& one, const std::string& other) const = 0;

  // "FILE: tensor NAME", with which a message starts. The name is the file's own for it.
  virtual std::string where(const std::string& name) const { return "tensor " + name; }

  // The dtype that holds the most bytes, or that suits a quantized checkpoint.
  virtual ElementType main_type() const = 0;

  // The format of a quantized checkpoint, as --quantization spells it. Empty for a plain one.
  virtual std::string_view quant_method() const { return {}; }

  // The names of the tensors that nothing has asked for, under any of their names.
  virtual std::vector<std::string> unread() const = 0;

  // For the fingerprint: a digest of every byte of the tensors that have been read, whatever their path.
  virtual std::string identity() const = 0;
};

// A GGUF file, or a folder of safetensors, PyTorch .bin files or the shards of Meta's release, all under
// transformers' tensor names.
std::unique_ptr<Weights> open_weights(const std::filesystem::path& model);

// The model's tensors, and under `prefix` those of a module that has files of its own.
std::unique_ptr<Weights> with_module(std::unique_ptr<Weights> model, std::string prefix,
                                     std::unique_ptr<Weights> module);

// Any tensor that is asked for, as a function of its name and shape. Matrices are random, scaled to keep
// activations near 1, and vectors are near 1. contains() and holds_apart() are always false. With
// `quantization`, the layers' projections follow its rule of the fewest bits.
std::unique_ptr<Weights> dummy_weights(ElementType type,
                                       const std::optional<QuantizationConfig>& quantization = {});

// Such random tensors, but with the names, types and schemes of those in `real`, whose weights are not read.
std::unique_ptr<Weights> dummy_weights_like(std::unique_ptr<Weights> real);

}  // namespace quire
