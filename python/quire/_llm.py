"""`LLM`: the methods of `vllm.LLM`, as requests to a server of its own."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, TypeVar

from quire._adapters import Adapters
from quire._client import Body, Client, UseTqdm
from quire._completer import Completer
from quire._inputs import Conversation, LoRARequest, PoolingParams, Prompt, SamplingParams, fields_of
from quire._outputs import EmbeddingRequestOutput, RequestOutput, read_embedding
from quire._server import Server

T = TypeVar("T")

KEPT_ADAPTERS = 8


class LLM:
    """A model in a child process, which ends with `close`, with this object, or with Python.

    The keywords are those of a config file, such as `max_model_len` or `enable_lora`. Whatever the engine
    refuses raises ValueError, and a failure of the engine raises RuntimeError.
    """

    def __init__(self, model: str | os.PathLike[str], *, seed: int | None = 0, **options: Any) -> None:
        self._model = model
        self._options = options
        self._server = Server({"model": model, **options})
        self._client = Client(self._server)
        self._completer = Completer(self._client, seed)
        kept = max(options.get("max_cpu_loras") or KEPT_ADAPTERS, options.get("max_loras") or 0)
        self._adapters = Adapters(self._client, kept)

    def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: UseTqdm = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Continues each prompt. The outputs are in the prompts' order."""
        inputs = [{**(tokenization_kwargs or {}), **_prompt_fields(each)} for each in _prompts(prompts)]
        return self._complete(inputs, sampling_params, lora_request, use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        use_tqdm: UseTqdm = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        *,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Replies to each conversation. The text is the model's own, with any reasoning and tool calls."""
        fields = {
            **(tokenization_kwargs or {}),
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
        }
        conversations = [messages] if any(isinstance(each, Mapping) for each in messages) else messages
        inputs = [{"messages": conversation, **fields} for conversation in conversations]
        return self._complete(inputs, sampling_params, lora_request, use_tqdm)

    def embed(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: PoolingParams | Sequence[PoolingParams] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[EmbeddingRequestOutput]:
        """Embeds each prompt. The outputs are in the prompts' order."""
        inputs = [_prompt_fields(each) for each in _prompts(prompts)]
        params = _one_each(pooling_params, PoolingParams, len(inputs))

        def body_of(index: int) -> Body:
            body = {**(tokenization_kwargs or {}), **inputs[index], "encoding_format": "base64"}
            body["input"] = body.pop("prompt")
            return body | fields_of(params[index] or PoolingParams())

        self._client.require_awake()
        # The longest first, so that one that is too long fails at the start.
        order = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]["prompt"]))
        outputs = self._client.post_each(
            "/v1/embeddings", order, body_of, lambda _, reply: read_embedding(reply), use_tqdm
        )
        return [outputs[index] for index in range(len(inputs))]

    def get_default_sampling_params(self) -> SamplingParams:
        """With None in the fields that the model's generation_config.json may set."""
        return SamplingParams(temperature=None, top_p=None, top_k=None, min_p=None, repetition_penalty=None)

    def get_tokenizer(self) -> Any:
        """The model's tokenizer in transformers, which must be installed. Quire does not use it."""
        from transformers import AutoTokenizer

        other = self._options.get("tokenizer")
        revision = self._options.get("tokenizer_revision") or (
            None if other else self._options.get("revision")
        )
        return AutoTokenizer.from_pretrained(other or self._model, revision=revision)

    def update_weights(self, folder: str | os.PathLike[str]) -> None:
        """Takes the weights of a checkpoint of the same shape. If that fails, the old ones stay."""
        self._client.administer("/update_weights", weight_dir=os.path.abspath(folder))

    def reset_prefix_cache(self) -> bool:
        self._client.administer("/reset_prefix_cache")
        return True

    def sleep(self, level: int = 1) -> None:
        """Gives the device's memory back. Level 1 keeps the weights on the host, and level 2 drops them."""
        self._client.administer("/sleep", level=level, mode="wait")

    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        """`tags` takes back only the "weights" or the "kv_cache"."""
        self._client.administer("/wake_up", tags=tags)

    def close(self) -> None:
        """Ends the engine, and frees its memory."""
        self._server.stop()

    def __enter__(self) -> "LLM":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _complete(
        self,
        inputs: list[Body],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None,
        use_tqdm: UseTqdm,
    ) -> list[RequestOutput]:
        default = self.get_default_sampling_params()
        params = [each or default for each in _one_each(sampling_params, SamplingParams, len(inputs))]
        adapters = _one_each(lora_request, LoRARequest, len(inputs))
        self._client.require_awake()
        with self._adapters.loaded(adapters) as models:
            outputs = self._completer.complete(inputs, params, models, use_tqdm)
        for output, adapter in zip(outputs, adapters, strict=True):
            output.lora_request = adapter
        return outputs


def _prompts(prompts: Prompt | Iterable[Prompt]) -> list[Any]:
    if isinstance(prompts, str | bytes | Mapping):
        return [prompts]
    listed = list(prompts)
    return [listed] if listed and isinstance(listed[0], int) else listed


def _prompt_fields(prompt: Any) -> Body:
    """With the text or the ids as `prompt`."""
    fields = dict(prompt) if isinstance(prompt, Mapping) else {"prompt": prompt}
    if "prompt_token_ids" in fields:
        fields["prompt"] = fields.pop("prompt_token_ids")
    content = fields.get("prompt")
    if (
        fields.keys() - {"prompt", "cache_salt"}
        or isinstance(content, bytes)
        or not isinstance(content, Sized)
    ):
        raise TypeError(f"A prompt is a string, a TextPrompt or a TokensPrompt, and not {prompt!r:.100}")
    return fields


def _one_each(value: T | Sequence[T | None] | None, kind: type[T], count: int) -> list[T | None]:
    if value is None or isinstance(value, kind):
        return [value] * count
    if not isinstance(value, Sequence) or not all(each is None or isinstance(each, kind) for each in value):
        raise TypeError(f"Expected a {kind.__name__} or a list of them, and not {value!r:.100}")
    if len(value) != count:
        raise ValueError(f"There are {count} prompts, but {len(value)} in the list of {kind.__name__}.")
    return list(value)
