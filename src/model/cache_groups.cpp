#include "model/cache_groups.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>

namespace quire {
namespace {

// Each has a block table in every sequence, and on a GPU an attention plan in every step.
constexpr int kMaxGroups = 8;

// The last group may be short of layers. Its empty room is wasted even on sequences that fit every window.
constexpr int kLeastLayersForEachEmpty = 7;

int reach_of(int window) { return window == 0 ? std::numeric_limits<int>::max() : window; }

std::vector<int> layers_widest_first(const ModelSpec& model) {
  std::vector<int> order(model.layers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int layer) { return reach_of(model.layers[layer].attention.window); });
  return order;
}

}  // namespace

std::vector<int> choose_cache_windows(const ModelSpec& model, int context, const ModelSpec* draft) {
  const std::vector<int> order = layers_widest_first(model);
  const int layers = static_cast<int>(order.size());
  std::vector<int> best;
  std::int64_t least_tokens = std::numeric_limits<std::int64_t>::max();
  for (int size = layers; size >= ceil_div(layers, kMaxGroups); --size) {
    if ((round_up(layers, size) - layers) * kLeastLayersForEachEmpty > layers) continue;
    std::vector<int> windows;
    std::int64_t tokens = 0;
    for (int first = 0; first < layers; first += size) {
      windows.push_back(model.layers[order[first]].attention.window);
      tokens += std::int64_t{size} * std::min(reach_of(windows.back()), context);
    }
    if (tokens >= least_tokens) continue;
    least_tokens = tokens;
    best = std::move(windows);
  }
  if (draft) {
    const int widest = draft->layers[layers_widest_first(*draft).front()].attention.window;
    best.front() = std::ranges::max(best.front(), widest, {}, reach_of);
  }
  return best;
}

std::vector<int> assign_cache_groups(const ModelSpec& model, std::span<const int> group_windows) {
  std::vector<int> groups(model.layers.size());
  std::vector<int> sizes(group_windows.size());
  for (const int layer : layers_widest_first(model)) {
    const int reach = reach_of(model.layers[layer].attention.window);
    const auto wide_enough =
        std::ranges::count_if(group_windows, [&](int window) { return reach_of(window) >= reach; });
    const auto smallest = std::min_element(sizes.begin(), sizes.begin() + wide_enough);
    ++*smallest;
    groups[layer] = static_cast<int>(smallest - sizes.begin());
  }
  return groups;
}

}  // namespace quire
