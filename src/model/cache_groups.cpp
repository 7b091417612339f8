#include "model/cache_groups.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>

namespace quire {
namespace {

// Each has a block table in every sequence, and on a GPU an attention plan in every step.
constexpr int kMaxGroups = 8;

// A group with fewer layers than the largest leaves room empty, even in sequences that fit every window. So
// does one with fewer of a draft model's.
constexpr int kLeastUsedForEachEmpty = 7;

int reach_of(int window) { return window == 0 ? std::numeric_limits<int>::max() : window; }

std::vector<int> layers_widest_first(const ModelSpec& model) {
  std::vector<int> order(model.layers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int layer) { return reach_of(model.layers[layer].attention.window); });
  return order;
}

// What a token takes in a page, counted in elements of keys.
std::int64_t slot_size(const ModelSpec* model, std::span<const int> group_windows) {
  if (!model) return 0;
  const std::vector<int> groups = assign_cache_groups(*model, group_windows);
  std::vector<std::int64_t> sizes(group_windows.size());
  for (std::size_t layer = 0; layer < groups.size(); ++layer) {
    const AttentionSpec& attention = model->layers[layer].attention;
    sizes[groups[layer]] += std::int64_t{attention.kv_heads} * attention.head_dim;
  }
  return std::ranges::max(sizes);
}

}  // namespace

std::vector<int> choose_cache_windows(const ModelSpec& model, int context, int chunk,
                                      const ModelSpec* draft) {
  const std::vector<int> order = layers_widest_first(model);
  const int layers = static_cast<int>(order.size());
  const int draft_window = draft ? draft->layers[layers_widest_first(*draft).front()].attention.window : 1;
  const auto slot_of_both = [&](const std::vector<int>& windows) {
    return slot_size(&model, windows) + slot_size(draft, windows);
  };
  const std::int64_t used = slot_of_both({0});

  std::vector<int> best;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (int size = layers; size >= ceil_div(layers, kMaxGroups); --size) {
    std::vector<int> windows;
    for (int first = 0; first < layers; first += size) {
      windows.push_back(model.layers[order[first]].attention.window);
    }
    windows.front() = std::ranges::max(windows.front(), draft_window, {}, reach_of);
    const std::int64_t slot = slot_of_both(windows);
    if ((slot * std::ssize(windows) - used) * kLeastUsedForEachEmpty > used) continue;
    std::int64_t total = 0;
    for (const int window : windows) {
      total += slot * std::min<std::int64_t>(std::int64_t{reach_of(window)} + chunk, context);
    }
    if (total >= least) continue;
    least = total;
    best = std::move(windows);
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
