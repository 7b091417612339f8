// --hf-overrides: the user's changes to a checkpoint's config.json.
#pragma once

#include <string>

#include "base/field.h"
#include "model_files/model_files.h"

namespace quire {

// `overrides` is a JSON object, or empty. As in vLLM, each of its keys replaces the file's, except that a
// text_config is merged key by key. Refuses a key that could have no effect where it stands.
Field read_overridden_config(const ModelFiles& files, const std::string& overrides);

}  // namespace quire
