#include "backend/page_plan.h"

#include <algorithm>
#include <utility>

namespace quire {
namespace {

// How much of its piece each group uses.
using Slab = std::vector<std::int64_t>;

std::int64_t piece_of(const Slab& slab) { return std::ranges::max(slab); }

}  // namespace

// The largest layers come first. Each goes to the slab that then grows least, or to a new one if all would
// grow by its whole size.
PagePlan plan_pages(const Program& program, const LayerPageBytes& bytes_of_layer) {
  std::vector<op::Attention> owners = program.ops_of<op::Attention>();
  std::erase_if(owners, [](const op::Attention& op) { return op.shape.reuses_kv; });
  std::ranges::stable_sort(owners, std::greater(),
                           [&](const op::Attention& op) { return bytes_of_layer(op.shape); });
  PagePlan plan{.layers = std::vector<PagePlan::Layer>(owners.size())};
  std::vector<Slab> slabs;
  std::vector<std::size_t> slab_of(owners.size());
  for (const op::Attention& op : owners) {
    const std::int64_t bytes = bytes_of_layer(op.shape);
    const auto growth = [&](const Slab& slab) {
      return std::max<std::int64_t>(slab[op.cache_group] + bytes - piece_of(slab), 0);
    };
    auto slab = std::ranges::min_element(slabs, {}, growth);
    if (slab == slabs.end() || growth(*slab) == bytes)
      slab = slabs.emplace(slabs.end(), program.cache.groups);
    plan.layers[op.cache_layer] = {.bytes = bytes, .offset = (*slab)[op.cache_group]};
    (*slab)[op.cache_group] += bytes;
    slab_of[op.cache_layer] = slab - slabs.begin();
  }
  std::vector<std::int64_t> starts;
  starts.reserve(slabs.size());
  for (const Slab& slab : slabs)
    starts.push_back(std::exchange(plan.page_bytes, plan.page_bytes + piece_of(slab)));
  for (std::size_t layer = 0; layer < owners.size(); ++layer) {
    plan.layers[layer].stride = piece_of(slabs[slab_of[layer]]);
    plan.layers[layer].slabs_before = starts[slab_of[layer]];
  }
  return plan;
}

}  // namespace quire
