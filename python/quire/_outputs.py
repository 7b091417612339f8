"""What a caller gets back, under vLLM's names, and how it is read from the server's replies."""

import array
import base64
import math
from dataclasses import dataclass
from typing import Any

from quire._inputs import LoRARequest, SamplingParams

COMPLETION_FIELDS = {"return_token_ids": True, "return_tokens_as_token_ids": True}  # For read_completion.
MINUS_INFINITY_IN_JSON = -9999


@dataclass(slots=True)
class Logprob:
    logprob: float
    rank: int | None = None  # 1 for the likeliest token.
    decoded_token: str | None = None


Candidates = dict[int, Logprob]  # Of one position, by token id. The token that is there comes first.


@dataclass(slots=True)
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: list[Candidates] | None
    finish_reason: str  # "stop" or "length".
    stop_reason: int | str | None  # The stop token or string, and None for EOS.


@dataclass(slots=True)
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[Candidates | None] | None  # The first token has None.
    outputs: list[CompletionOutput]
    num_cached_tokens: int
    seed: int
    lora_request: LoRARequest | None = None
    finished: bool = True


@dataclass(slots=True)
class EmbeddingOutput:
    embedding: list[float]


@dataclass(slots=True)
class EmbeddingRequestOutput:
    request_id: str
    outputs: EmbeddingOutput
    finished: bool = True


def _logprob(number: float) -> float:
    return -math.inf if number == MINUS_INFINITY_IN_JSON else number


def _read_sampled(token: int, top: dict[str, float], ranked: int) -> Candidates:
    """`top` has the `ranked` likeliest tokens in order, and then the sampled one if it is not among them."""
    candidates = {
        int(name.removeprefix("token_id:")): Logprob(_logprob(number), rank if rank <= ranked else None)
        for rank, (name, number) in enumerate(top.items(), 1)
    }
    return {token: candidates[token]} | candidates


def _read_scored(position: dict[str, Any]) -> Candidates:
    return {
        int(token): Logprob(_logprob(each["logprob"]), each["rank"], each["decoded_token"])
        for token, each in position.items()
    }


def _read_choice(choice: Any, params: SamplingParams) -> CompletionOutput:
    tokens = choice["token_ids"]
    logprobs = total = None
    if params.logprobs is not None:
        tops = choice["logprobs"]["top_logprobs"]
        logprobs = [
            _read_sampled(token, top, params.logprobs) for token, top in zip(tokens, tops, strict=True)
        ]
        total = sum(each[token].logprob for token, each in zip(tokens, logprobs, strict=True))
    text = choice["text"] if params.detokenize else ""
    return CompletionOutput(
        choice["index"], text, tokens, total, logprobs, choice["finish_reason"], choice["stop_reason"]
    )


def read_completion(reply: Any, prompt: str | None, params: SamplingParams) -> RequestOutput:
    first = reply["choices"][0]
    scored = first.get("prompt_logprobs")
    return RequestOutput(
        request_id=reply["id"],
        prompt=prompt,
        prompt_token_ids=first["prompt_token_ids"],
        prompt_logprobs=scored and [position and _read_scored(position) for position in scored],
        outputs=[_read_choice(choice, params) for choice in reply["choices"]],
        num_cached_tokens=reply["usage"]["prompt_tokens_details"]["cached_tokens"],
        seed=first["seed"],
    )


def read_embedding(reply: Any) -> EmbeddingRequestOutput:
    values = array.array("f", base64.b64decode(reply["data"][0]["embedding"]))
    return EmbeddingRequestOutput(reply["id"], EmbeddingOutput(values.tolist()))
