// How a model's attention knows positions: by RoPE or ALiBi, and perhaps within a window.
#pragma once

#include <functional>
#include <vector>

#include "base/field.h"
#include "model/spec.h"

namespace quire {

// Whether an architecture heeds partial_rotary_factor, and rotates only the first channels of a head.
enum class RopeSpan { kWholeHead, kMayBePartial };

// rope_scaling or rope_parameters.
Field rope_settings(const Field& file);

// The file, with this JSON as its rope_parameters if it has neither.
Field with_default_rope(const Field& file, const char* parameters);

// The RoPE of `rope`, with the file's own settings for those that it lacks. It lengthens the model's context
// as the scaling does.
PositionEncoding read_rope_of(const Field& file, const Field& rope, int head_dim, RopeSpan span,
                              ModelSpec& model);

// Gives every layer the file's one RoPE.
void read_rope(const Field& file, ModelSpec& model, RopeSpan span = RopeSpan::kWholeHead);

void use_alibi(ModelSpec& model);

// Says something of a layer by its index, for a file that has no layer_types.
using LayerRule = std::function<bool(int)>;
inline bool every_layer(int /*layer*/) { return true; }

// For each layer, whether it has this type. The others have full attention.
std::vector<bool> layers_of_type(const Field& file, const char* type, int layers,
                                 const LayerRule& by_default);

// `window` is 0 if there is none.
void read_windows(const Field& file, int window, const LayerRule& slides_by_default, ModelSpec& model);

}  // namespace quire
