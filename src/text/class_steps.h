// The steps that a tokenizer's class in transformers makes, in the terms of a tokenizer.json.
#pragma once

#include "base/json.h"
#include "text/tokenizer_config.h"

namespace quire {

// vocab.json and vocab.txt do not say how a text is split into words: the class does. These return its steps,
// and fail for a class that is not known to read such a file.
Json steps_for_vocab_json(const TokenizerConfig& config);
Json steps_for_vocab_txt(const TokenizerConfig& config);

// The encoders' classes take little but the vocabulary from a tokenizer.json whose model has the type that
// they expect, and sentence-transformers runs them. Returns whether it has replaced the steps of `settings`
// so.
bool impose_class_steps(Json& settings, std::string_view model_type, const TokenizerConfig& config);

}  // namespace quire
