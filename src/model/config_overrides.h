// --hf-overrides: the user's changes to a checkpoint's config.json.
#pragma once

#include <functional>
#include <string>

#include "base/field.h"
#include "model/spec.h"
#include "model_files/model_files.h"

namespace quire {

// `overrides` is a JSON object, or empty. As in vLLM, each of its keys replaces the file's, except that a
// text_config is merged key by key. Refuses a key that has no effect where it stands, such as a misspelt one.
// `read` is called again for each such check.
ModelSpec read_overridden_config(const ModelFiles& files, const std::string& overrides,
                                 const std::function<ModelSpec(const Field&)>& read);

}  // namespace quire
