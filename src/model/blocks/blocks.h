// The parts that layers are made of. Each function adds the ops of one, and declares their weights.
#pragma once

#include <string>
#include <vector>

#include "model/partition.h"
#include "model/program_writer.h"

namespace quire::blocks {

struct Layer {
  const LayerSpec& spec;
  LayerPart part;
  int index;
  std::string prefix;  // Of its tensors' names.

  std::string name(const std::string& module, const char* suffix = ".weight") const {
    return prefix + module + suffix;
  }

  std::vector<std::string> names(std::vector<std::string> modules, const char* suffix = ".weight") const {
    for (std::string& module : modules) module = name(module, suffix);
    return modules;
  }
};

std::string layer_prefix(const TensorLayout& names, int layer);

// What attention or Gated DeltaNet has made of kNormed, and the projection that makes an update of it.
struct Mixed {
  ValueId value;
  TensorSource projection;
  Range inputs;  // Those that this rank's value has.
};

Mixed add_attention(ProgramWriter& out, const Layer& layer, int cache_group);
Mixed add_gated_delta(ProgramWriter& out, const Layer& layer);

// The second half of a layer, from its norm to kUpdate.
void add_feed_forward(ProgramWriter& out, const Layer& layer);

// Both read kNormed. The first returns the scores, and the second leaves its result in `sum`.
ValueId add_router(ProgramWriter& out, const Layer& layer);
void add_experts(ProgramWriter& out, const Layer& layer, ValueId scores, std::optional<WeightId> scales,
                 ValueId sum);

// Gemma 4's per-layer embeddings. The first makes those of all layers from the tokens and kNormed, which
// holds their embeddings. The second gates one layer's into the residual.
ValueId add_layer_inputs(ProgramWriter& out);
void add_layer_input(ProgramWriter& out, const Layer& layer, ValueId inputs);

// All of an encoder, from its embeddings to its last LayerNorm. If the pooler takes one row of a sequence,
// only that is left.
void add_encoder(ProgramWriter& out);

// From the last normed states, which are in kResidual. `lm_head` names that tensor.
PooledRows add_pooler(ProgramWriter& out, const std::string& lm_head);

}  // namespace quire::blocks
