#include "model/families.h"

namespace quire::families {

// Mistral under another name, whose layer_types mix windowed and full layers.
Family ministral() { return {"ministral", "MinistralForCausalLM", mistral().defaults, mistral().describe}; }

}  // namespace quire::families
