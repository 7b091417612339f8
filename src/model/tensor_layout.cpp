#include "model/tensor_layout.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace quire {
namespace {

constexpr std::array<std::string_view, 8> kSkippedModules{
    "audio_tower",           "embed_audio",     "embed_vision", "mtp",
    "multi_modal_projector", "vision_embedder", "vision_tower", "visual"};

std::string_view outermost_module(std::string_view name) {
  constexpr std::string_view kModel = "model.";
  if (name.starts_with(kModel)) name.remove_prefix(kModel.size());
  return name.substr(0, name.find('.'));
}

}  // namespace

TensorLayout locate_text_model(TensorLayout layout, const Weights& weights) {
  for (const std::string& prefix : layout.other_prefixes) {
    if (weights.contains(prefix + layout.landmark)) layout.prefix = prefix;
  }
  if (weights.contains("language_model.lm_head.weight")) layout.lm_head = "language_model.lm_head";
  return layout;
}

UnreadTensors sort_unread(const TensorLayout& layout, const std::vector<std::string>& names) {
  UnreadTensors unread;
  for (const std::string& name : names) {
    if (layout.other_heads.contains(std::string(outermost_module(name)))) continue;
    if (std::ranges::count(kSkippedModules, outermost_module(name)) > 0) {
      unread.skipped_modules.emplace(outermost_module(name));
    } else if (std::ranges::none_of(layout.harmless, [&](const auto& end) { return name.ends_with(end); })) {
      unread.unexplained.push_back(name);
    }
  }
  return unread;
}

}  // namespace quire
