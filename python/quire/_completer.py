"""Runs prompts and conversations as completions, one request each.

All are tokenized first, so that a bad one fails at the start of a job and not hours into it.
"""

import dataclasses
import random
from typing import Any

from quire._client import Body, Client, UseTqdm
from quire._inputs import SamplingParams, fields_of
from quire._outputs import COMPLETION_FIELDS, RequestOutput, read_completion

NOT_FOR_TOKENIZING = {"cache_salt", "truncate_prompt_tokens", "truncation_side"}


@dataclasses.dataclass
class _Rendered:
    fields: Body  # Of a completion request.
    text: str | None  # None if it was given as ids.
    tokens: int

    def room(self, max_model_len: int, max_tokens: int | None) -> int:
        """The tokens that the context has left, after any truncation."""
        kept: int = self.fields.get("truncate_prompt_tokens") or self.tokens
        if kept == -1:
            kept = max(max_model_len - (max_tokens or 1), 1)
        return max_model_len - min(kept, self.tokens)


class Completer:
    def __init__(self, client: Client, seed: int | None) -> None:
        self._client = client
        self._seeds = random.Random(seed)  # The server would draw them in order of arrival, which varies.
        self._token_texts: dict[int, str] = {}

    def complete(
        self, inputs: list[Body], params: list[SamplingParams], models: list[str | None], use_tqdm: UseTqdm
    ) -> list[RequestOutput]:
        """Each input has a `prompt` or `messages`, and the fields that say how to tokenize it."""
        indices = range(len(inputs))
        context = self._client.max_model_len
        seeds = [self._seeds.getrandbits(53) for _ in indices]
        prompts = self._render(inputs)
        rooms = [prompts[index].room(context, params[index].max_tokens) for index in indices]

        def body_of(index: int) -> Body:
            body = fields_of(params[index]) | prompts[index].fields | COMPLETION_FIELDS
            del body["detokenize"]
            if body["seed"] is None:
                body["seed"] = seeds[index]
            # The API refuses a max_tokens that the context has no room for, but vllm.LLM does not.
            if body["max_tokens"] is None or body["max_tokens"] > rooms[index]:
                body["max_tokens"] = max(rooms[index], 1)
            return body | {"model": models[index]}

        def read(index: int, reply: Any) -> RequestOutput:
            return read_completion(reply, prompts[index].text, params[index])

        # Prompts that are empty or too long go first, for the engine to refuse.
        order = sorted(indices, key=lambda index: 0 < rooms[index] < context)
        outputs = self._client.post_each("/v1/completions", order, body_of, read, use_tqdm)
        self._decode_logprobs([outputs[index] for index in indices if params[index].detokenize])
        return [outputs[index] for index in indices]

    def _render(self, inputs: list[Body]) -> list[_Rendered]:
        chats = [index for index, each in enumerate(inputs) if "messages" in each]
        texts = {i: each["prompt"] for i, each in enumerate(inputs) if isinstance(each.get("prompt"), str)}
        tokens = self._tokenize({index: inputs[index] for index in (*texts, *chats)})
        texts |= self._detokenize({index: tokens[index] for index in chats})

        rendered = []
        for index, fields in enumerate(inputs):
            if "messages" in fields:  # It goes on as ids, since a message may spell a special token.
                fields = {key: fields[key] for key in fields.keys() & NOT_FOR_TOKENIZING}
                fields["prompt"] = tokens[index]
            rendered.append(_Rendered(fields, texts.get(index), len(tokens.get(index) or fields["prompt"])))
        return rendered

    def _decode_logprobs(self, outputs: list[RequestOutput]) -> None:
        """A reply names the sampled tokens and their rivals by id or by text, but not by both."""
        positions = [
            each for output in outputs for choice in output.outputs for each in choice.logprobs or []
        ]
        if new := set().union(*positions) - self._token_texts.keys():
            # After a word, since some tokenizers drop a space at the start of a text.
            word = self._tokenize({0: {"prompt": "a", "add_special_tokens": False}})[0]
            texts = self._detokenize({token: [*word, token] for token in new})
            self._token_texts |= {token: text.partition("a")[2] for token, text in texts.items()}
        for position in positions:
            for token, logprob in position.items():
                logprob.decoded_token = self._token_texts[token]

    def _tokenize(self, inputs: dict[int, Body]) -> dict[int, list[int]]:
        def body_of(item: int) -> Body:
            return {key: value for key, value in inputs[item].items() if key not in NOT_FOR_TOKENIZING}

        return self._client.post_each("/tokenize", [*inputs], body_of, lambda _, reply: reply["tokens"])

    def _detokenize(self, tokens: dict[int, list[int]]) -> dict[int, str]:
        return self._client.post_each(
            "/detokenize", [*tokens], lambda item: {"tokens": tokens[item]}, lambda _, reply: reply["prompt"]
        )
