// The flags of `vllm serve` that set nothing in Quire. One that could change neither an answer nor who may
// ask is accepted with a note in the log. Any other is refused, unless its value asks for what Quire does
// anyway.
#pragma once

#include <span>
#include <string_view>

#include "cli/options.h"

namespace quire::cli {

// Flags that are treated alike. A flag is written as its key, then any ",-alias", and then nothing for a
// switch, "=" if it takes a word, "=..." for several, or "={}" for a JSON object.
struct VllmFlags {
  std::string_view flags;     // Parted by spaces, as are the next.
  std::string_view harmless;  // The values that are accepted; "*" is any. A switch may always be off.
  std::string_view reason;
};

std::span<const VllmFlags> vllm_flags();

// The options of one group. They have no help, and add to `notes` when they are accepted.
std::vector<Option> bind_vllm_flags(const VllmFlags& group, Words& notes);

// The flags that vLLM has dropped, as options of no command: only a config file may have them.
std::vector<Option> bind_dropped_flags(Words& notes);

// Makes `binding` take vLLM's `values` too, in any case, as "auto" and with a note.
Binding or_auto_for(std::string_view flag, const Words& values, Words& notes, Binding binding);

// vLLM's --speculative-config, as Quire's --num-speculative-tokens and --draft-model.
Binding speculative_config(EngineOptions& engine, Words& notes);

// vLLM's --hf-overrides. Those that make Qwen3-Reranker a classifier there set the task instead.
Binding hf_overrides(EngineOptions& engine);

// vLLM's --override-generation-config.
Binding generation_overrides(std::string& field, Words& notes);

// vLLM's --lora-modules.
Binding lora_modules(std::map<std::string, std::string>& field);

// vLLM's --default-chat-template-kwargs.
Binding template_variables(Json& field);

}  // namespace quire::cli
