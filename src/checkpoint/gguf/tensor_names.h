// Where a GGUF file has each tensor that a model asks for, and what llama.cpp's converter has done to it.
//
// The names are those of transformers' Llama and Qwen for every family: Q, K and V apart, gate and up apart,
// each expert apart, and Gated DeltaNet's four projections apart. Two changes are left in place, since a
// TensorLayout can say them: norm weights include any 1, and some families' RoPE pairs neighbouring channels.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "model_files/gguf_file.h"

namespace quire {

// Some rows of a stored matrix, or of one expert's in a stack. A vector's rows are its elements.
struct GgufSource {
  std::string tensor;
  std::int64_t stored_rows = 0;  // Of that matrix.
  std::int64_t first_row = 0;
  std::optional<int> expert;

  // If set, the stored row of each row, counted from first_row.
  std::function<int(int)> row_order;

  // If set, the stored place of each run of so many columns.
  std::function<int(int)> column_order;
  int column_run = 0;

  bool is_decay = false;  // -exp(x) is stored for x.
};

class GgufTensorNames {
 public:
  // `config` is gguf_config()'s.
  GgufTensorNames(const GgufTensors& tensors, Json config) : tensors_(&tensors), config_(std::move(config)) {}

  // For a tensor of so many rows. The stored one may be missing, and is `name` itself if GGUF has no such.
  GgufSource source_of(const std::string& name, int rows) const;

  int experts() const { return config_.value("num_experts", 0); }

  // Whether a stored tensor belongs to a layer beyond the model's, which drafts tokens.
  bool is_draft_head(std::string_view tensor) const;

 private:
  struct Request;

  bool has(const std::string& tensor) const { return tensors_->contains(tensor); }
  std::optional<GgufSource> in_layer(const Request& request) const;
  std::optional<GgufSource> of_attention(const Request& request) const;
  std::optional<GgufSource> of_mlp(const Request& request, std::string_view module, const char* kind) const;
  std::optional<GgufSource> of_gated_delta(const Request& request) const;

  const GgufTensors* tensors_;
  Json config_;
};

}  // namespace quire
