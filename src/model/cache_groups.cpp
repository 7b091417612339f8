#include "model/cache_groups.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace quire {
namespace {

// Each has a block table in every sequence, and on a GPU an attention plan in every step.
constexpr int kMaxGroups = 12;

// A group that is smaller than the largest leaves room empty, even in sequences that fit every window. So
// does one with less of a draft model.
constexpr int kLeastUsedForEachEmpty = 7;

int reach_of(int window) { return window == 0 ? std::numeric_limits<int>::max() : window; }

// What a token takes, counted in elements of keys.
std::int64_t size_of(const LayerSpec& layer) {
  return layer.owns_kv() ? std::int64_t{layer.attention.kv_heads} * layer.attention.head_dim : 0;
}

// Of those that own KV.
std::vector<int> layers_widest_first(const ModelSpec& model) {
  std::vector<int> order;
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    if (model.layers[layer].owns_kv()) order.push_back(layer);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [&](int layer) { return reach_of(model.layers[layer].attention.window); });
  return order;
}

// What a token takes in a page.
std::int64_t slot_size(const ModelSpec* model, std::span<const int> group_windows) {
  if (!model) return 0;
  const std::vector<int> groups = assign_cache_groups(*model, group_windows);
  std::vector<std::int64_t> sizes(group_windows.size());
  for (std::size_t layer = 0; layer < groups.size(); ++layer)
    sizes[groups[layer]] += size_of(model->layers[layer]);
  return std::ranges::max(sizes);
}

// Of the groups that the layers make, if they fill each in turn up to `capacity`.
std::vector<int> windows_for(const ModelSpec& model, std::span<const int> order, std::int64_t capacity) {
  std::vector<int> windows;
  std::int64_t room = 0;
  for (const int layer : order) {
    if (size_of(model.layers[layer]) > room) {
      windows.push_back(model.layers[layer].attention.window);
      room = capacity;
    }
    room -= size_of(model.layers[layer]);
  }
  return windows;
}

}  // namespace

std::vector<int> choose_cache_windows(const ModelSpec& model, int context, int chunk,
                                      const ModelSpec* draft) {
  if (model.encoder) return {};
  const std::vector<int> order = layers_widest_first(model);
  const int draft_window = draft ? draft->layers[layers_widest_first(*draft).front()].attention.window : 1;
  const auto slot_of_both = [&](const std::vector<int>& windows) {
    return slot_size(&model, windows) + slot_size(draft, windows);
  };
  const std::int64_t used = slot_of_both({0});

  std::vector<int> best;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  const std::int64_t whole = slot_size(&model, std::vector{0});
  const std::int64_t step = std::max<std::int64_t>(whole / std::ssize(order) / 2, 1);  // Half a usual layer.
  for (std::int64_t capacity = whole; capacity >= step; capacity -= step) {
    std::vector<int> windows = windows_for(model, order, capacity);
    if (std::ssize(windows) > kMaxGroups) break;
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
  std::vector<std::int64_t> sizes(group_windows.size());
  for (const int layer : layers_widest_first(model)) {
    const int reach = reach_of(model.layers[layer].attention.window);
    const auto wide_enough =
        std::ranges::count_if(group_windows, [&](int window) { return reach_of(window) >= reach; });
    const auto smallest = std::min_element(sizes.begin(), sizes.begin() + wide_enough);
    *smallest += size_of(model.layers[layer]);
    groups[layer] = static_cast<int>(smallest - sizes.begin());
  }
  for (std::size_t layer = 0; layer < groups.size(); ++layer) {
    if (const auto owner = model.layers[layer].attention.kv_layer) groups[layer] = groups[*owner];
  }
  return groups;
}

}  // namespace quire
