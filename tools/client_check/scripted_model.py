"""A checkpoint that plays a script, so that a client reads Quire's own stream of a known conversation.

Its chat template picks the step, and ends the prompt with that step's token. The weights are a table that
gives each token's successor. Like the strictest real templates, this one wants turns and takes only one
system message.
"""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WIDTH = 64  # And so the most tokens that have a successor.
LOST = "The script has no step for this."

TEMPLATE = r"""
{{- tools | tojson if tools -}}
{%- set turn = namespace(last="system", heard="") -%}
{%- for message in messages -%}
  {%- if not loop.first and message.role in ("system", turn.last) and message.role != "tool" -%}
    {{- raise_exception("The roles must take turns.") -}}
  {%- endif -%}
  {%- set turn.last = message.role -%}
  {%- set turn.heard = "" if message.role in ("system", "assistant") else turn.heard + message.content -%}
  {{- "\n" + message.role + ": " -}}
  {{- "<think>" + message.reasoning + "</think>" if message.reasoning -}}
  {{- message.content -}}
  {%- for call in message.tool_calls or [] -%}
    <tool_call>{{ call.function | tojson }}</tool_call>
  {%- endfor -%}
{%- endfor -%}
{%- set step = namespace(index=0) -%}
{%- for cue in CUES -%}
  {%- if not step.index and cue in turn.heard -%}{%- set step.index = loop.index -%}{%- endif -%}
{%- endfor -%}
<step {{ step.index }}>
"""


@dataclasses.dataclass(frozen=True)
class Step:
    """The first one is played whose cue the user or a tool has said since the model last spoke."""

    cue: str
    output: str


def call(name: str, **arguments: Any) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def pieces_of(index: int, output: str) -> list[str]:
    """A step's tokens. The output is cut in two, so that a client has pieces to join."""
    middle = len(output) * 2 // 3
    return [
        f"<step {index}>",
        f"<think>This is step {index}.",
        f" {index}</think>{output[:middle]}",
        output[middle:],
    ]


def save_scripted_model(folder: Path, script: Sequence[Step], context: int) -> None:
    chains = [
        pieces_of(index, output) for index, output in enumerate([LOST, *(step.output for step in script)])
    ]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.add_tokens([piece for chain in chains for piece in chain])
    size = tokenizer.get_vocab_size()

    # The one layer adds nothing, so the LM head sees the last token's embedding, which is one-hot.
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [
        f"mlp.{name}_proj" for name in ("gate", "up", "down")
    ]
    tensors = {f"model.layers.0.{name}": numpy.zeros((WIDTH, WIDTH)) for name in matrices}
    for norm in ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"):
        tensors[f"model.{norm}"] = numpy.ones(WIDTH)
    tensors |= {name: numpy.zeros((size, WIDTH)) for name in ("model.embed_tokens", "lm_head")}
    successors: dict[str, str] = {}
    for chain in chains:
        for token, successor in itertools.pairwise([*chain, "</s>"]):
            assert successors.setdefault(token, successor) == successor, f"{token!r} has two successors"
    for dimension, (token, successor) in enumerate(successors.items()):
        tensors["model.embed_tokens"][tokenizer.token_to_id(token), dimension] = 1
        tensors["lm_head"][tokenizer.token_to_id(successor), dimension] = 8

    config = {
        "model_type": "mistral",
        "sliding_window": 16,  # A long prompt then costs little.
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "vocab_size": size,
        "max_position_embeddings": context,
        "eos_token_id": tokenizer.token_to_id("</s>"),
    }
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(
        TEMPLATE.replace("CUES", json.dumps([step.cue for step in script]))
    )
    weights = {f"{name}.weight": tensor.astype("float32") for name, tensor in tensors.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
