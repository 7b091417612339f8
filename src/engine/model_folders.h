// Finds the folders or GGUF files that the options name, and downloads them if need be. A model that cannot
// fit the machine is refused before its weights are fetched.
#pragma once

#include <filesystem>
#include <memory>

#include "hub/hub.h"
#include "quire/engine.h"

namespace quire {

// `check` is the caller's own reason not to fetch the weights, as in CheckpointSource.
// In `options`, each adapter is then named by its folder. A model that is an adapter becomes the one without
// a name, over its base model, which is what this returns.
std::filesystem::path locate_model(EngineOptions& options, const ModelCheck& check = {});

// Where the tokenizer of such a model is.
std::filesystem::path tokenizer_folder(const EngineOptions& options, const std::filesystem::path& model);

std::filesystem::path locate_draft_model(const EngineOptions& options);

class Tokenizer;
class Weights;
struct ModelSpec;

// The located model, converted as `options.task` says.
ModelSpec read_model_spec(const EngineOptions& options, const std::filesystem::path& model);
Task task_of(const ModelSpec& spec);

// Whether it is a language model that classifies by its next token.
bool ranks_in_chat(const ModelSpec& spec);

// The model's, or random ones with --load-format dummy.
std::unique_ptr<Weights> open_model_weights(const EngineOptions& options, const std::filesystem::path& model,
                                            const ModelSpec& spec);

// Fills in what the engine needs to know of a tokenizer: which ids are padding, and which one ends a turn.
void adopt_tokenizer(const Tokenizer& tokenizer, EngineOptions& options);

}  // namespace quire
