// Where a Program's layers have their keys and values in the KV cache.
//
// The cache is a list of slabs, and a slab is an array with an equal piece for every page. A page serves one
// cache group at a time, so layers of different groups overlap in a piece. Those of one group lie side by
// side in it where they fit, as Gemma 4's narrow full layers do in the room of a windowed one. A layer's
// pages so stay close together, which one array of whole pages would spread over far more memory than a TLB
// covers.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "backend/program.h"

namespace quire {

struct PagePlan {
  struct Layer {
    std::int64_t bytes = 0;         // Of one of its pages.
    std::int64_t stride = 0;        // From one to the next: its slab's piece.
    std::int64_t slabs_before = 0;  // The pieces of the slabs before its own.
    std::int64_t offset = 0;        // In the piece.

    // Of its page 0, in a cache of so many pages.
    std::int64_t start(int pages) const { return pages * slabs_before + offset; }
  };

  std::vector<Layer> layers;    // By Attention::cache_layer.
  std::int64_t page_bytes = 0;  // The pieces of all slabs.
};

using LayerPageBytes = std::function<std::int64_t(const AttentionShape&)>;
PagePlan plan_pages(const Program& program, const LayerPageBytes& bytes_of_layer);

}  // namespace quire
