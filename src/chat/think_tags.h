// How each family of models marks its reasoning.
#pragma once

#include <array>
#include <string_view>

namespace quire::chat {

// As --reasoning-parser names them. kAuto asks the chat template.
enum class ReasoningFormat { kAuto, kThink, kGemma4, kMistral, kHarmony, kNone };

// Reasoning is `opener`, `label`, its text, `closer` and `gap`.
struct ThinkTags {
  ReasoningFormat format;
  std::string_view opener, label, closer, gap;

  // The label without its line break.
  std::string_view label_word() const { return label.substr(0, label.find('\n')); }
};

inline constexpr ThinkTags kThinkTags{ReasoningFormat::kThink, "<think>", "\n", "</think>", "\n\n"};
inline constexpr ThinkTags kGemma4Tags{ReasoningFormat::kGemma4, "<|channel>", "thought\n", "<channel|>", ""};
inline constexpr ThinkTags kMistralTags{ReasoningFormat::kMistral, "[THINK]", "", "[/THINK]", ""};

// Only for the thinking budget: formats/harmony.cpp reads the channels.
inline constexpr ThinkTags kHarmonyTags{ReasoningFormat::kHarmony, "<|channel|>", "analysis<|message|>",
                                        "<|end|>", ""};

inline constexpr std::array kAllThinkTags = {&kThinkTags, &kGemma4Tags, &kMistralTags, &kHarmonyTags};

}  // namespace quire::chat
