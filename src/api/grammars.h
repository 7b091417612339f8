#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "api/job.h"
#include "sampling/grammar.h"
#include "text/tokenizer.h"

namespace quire::api {

// Compiles shapes for one model. Any number of threads may share one.
class Grammars {
 public:
  // `tokenizer` must outlive this. `vocab_size` is the model's.
  Grammars(const Tokenizer& tokenizer, int vocab_size) : tokenizer_(&tokenizer), vocab_size_(vocab_size) {}

  // Throws InvalidRequest, which blames the shape's field.
  std::shared_ptr<const Grammar> compile(const Shape& shape);

 private:
  const Tokenizer* tokenizer_;
  int vocab_size_;
  std::once_flag started_;  // Sorting the vocabulary would delay every start, and most never need it.
  std::optional<GrammarCompiler> compiler_;
};

}  // namespace quire::api
