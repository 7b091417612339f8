// How layers are divided into cache groups, so that windowed ones can free their pages beside full ones.
//
// A page has room for the layers of the largest group, so groups should be equally large. A layer can be
// in any group whose window is at least its own. Throughout, a window of 0 sees everything.
#pragma once

#include <span>
#include <vector>

#include "model/spec.h"

namespace quire {

// A window for each group, the widest first: those with which a sequence of `context` tokens takes the least
// memory, if it is computed `chunk` tokens at a time. A draft model has no groups of its own, and may widen
// the first.
std::vector<int> choose_cache_windows(const ModelSpec& model, int context, int chunk,
                                      const ModelSpec* draft = nullptr);

// A group for each layer, which keeps the largest small. A layer that reads another's KV is in its group.
std::vector<int> assign_cache_groups(const ModelSpec& model, std::span<const int> group_windows);

}  // namespace quire
