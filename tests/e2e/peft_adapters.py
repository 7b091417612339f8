"""Random adapters, made and saved by PEFT."""

import peft
import torch

# All that Quire adapts. A list of names such as "up_proj" would take in a shared expert too.
DENSE = r".*\.(self_attn|linear_attn|mlp)\.\w*(_proj|_proj_\w+)|.*\.per_layer_(\w*projection|input_gate)"


def save_random_adapter(folder, network, seed=0, safe_serialization=True, **config):
    """Returns the network with the adapter, which unload() takes off again. `config` is LoraConfig's."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 8, "lora_alpha": 16, "target_modules": DENSE} | config)
    adapted = peft.get_peft_model(network, config).eval()
    for name, tensor in adapted.state_dict().items():
        if "lora_B" in name:  # PEFT starts it as zeros.
            tensor.normal_(0, 0.1)
    adapted.save_pretrained(folder, safe_serialization=safe_serialization, save_embedding_layers=False)
    return adapted
