// What a checkpoint's files say of a model that embeds or classifies. They are read as sentence-transformers
// reads them.
#pragma once

#include "model/config.h"
#include "model_files/model_files.h"

namespace quire {

// What config.json's architecture has on top of its layers.
enum class StoredHead { kLanguageModel, kNone, kClassifier };

// Sets the pooler of `model`, with the context and the tensors that go with it, unless it is to generate.
void read_pooler(const ModelFiles& files, const Field& config, StoredHead head, Conversion conversion,
                 ModelSpec& model);

}  // namespace quire
