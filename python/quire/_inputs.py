"""What a caller passes. The fields are those of the HTTP API, and only the engine checks their values."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypedDict


class _PromptOptions(TypedDict, total=False):
    cache_salt: str


class TextPrompt(_PromptOptions):
    prompt: str


class TokensPrompt(_PromptOptions):
    prompt_token_ids: Sequence[int]


Prompt = str | list[int] | TextPrompt | TokensPrompt
Conversation = Sequence[Mapping[str, Any]]


@dataclass(kw_only=True, slots=True)
class StructuredOutputsParams:
    json: str | dict[str, Any] | None = None
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None


@dataclass(kw_only=True, slots=True)
class SamplingParams:
    n: int = 1
    seed: int | None = None

    # None takes the default from the model's generation_config.json.
    temperature: float | None = 1.0
    top_p: float | None = 1.0
    top_k: int | None = 0
    min_p: float | None = 0.0
    repetition_penalty: float | None = 1.0

    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    trace_decode_token_ids: list[int] | None = None
    structured_outputs: StructuredOutputsParams | None = None

    max_tokens: int | None = 16  # None is the rest of the context, which also ends any longer output.
    min_tokens: int = 0
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False

    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False


@dataclass(kw_only=True, slots=True)
class PoolingParams:
    dimensions: int | None = None
    use_activation: bool | None = None


@dataclass(frozen=True)
class LoRARequest:
    """An adapter. Its files are read at its first use, and with `load_inplace` again at every call."""

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str]
    load_inplace: bool = field(default=False, compare=False)


def fields_of(params: SamplingParams | StructuredOutputsParams | PoolingParams) -> dict[str, Any]:
    """For a request's body. dataclasses.asdict would copy every list, for every prompt."""
    body = {each.name: getattr(params, each.name) for each in fields(params)}
    if isinstance(params, SamplingParams) and params.structured_outputs:
        body["structured_outputs"] = fields_of(params.structured_outputs)
    return body
