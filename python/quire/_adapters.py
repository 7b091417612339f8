"""Loads each LoRA adapter into the server when a call first needs it."""

import contextlib
import itertools
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

from quire._client import Client
from quire._inputs import LoRARequest


class Adapters:
    def __init__(self, client: Client, most_kept: int) -> None:
        self._client = client
        self._most_kept = most_kept  # A training run makes a new one at every step.
        self._lock = threading.Lock()
        self._serials = itertools.count(1)
        self._names: dict[LoRARequest, str] = {}  # In the server. The least recently used comes first.
        self._users: Counter[LoRARequest] = Counter()

    @contextlib.contextmanager
    def loaded(self, requests: Sequence[LoRARequest | None]) -> Iterator[list[str | None]]:
        """The `model` to ask for with each."""
        wanted = dict.fromkeys(request for request in requests if request)
        reloaded = {request for request in requests if request and request.load_inplace}
        with self._lock:
            self._users.update(wanted.keys())
        try:
            with self._lock:
                self._make_room(len(wanted.keys() - self._names.keys()))
                for request in wanted:
                    self._load(request, again=request in reloaded)
                names = [self._names[request] if request else None for request in requests]
            yield names
        finally:
            with self._lock:
                self._users -= Counter(wanted.keys())

    def _make_room(self, count: int) -> None:
        unused = [request for request in self._names if request not in self._users]
        for request in unused[: max(0, len(self._names) + count - self._most_kept)]:
            self._client.administer("/v1/unload_lora_adapter", lora_name=self._names.pop(request))

    def _load(self, request: LoRARequest, again: bool) -> None:
        # Two requests may share a name, with each other or with the model.
        name = self._names.get(request) or f"{request.lora_name}-{next(self._serials)}"
        if again or request not in self._names:
            path = os.path.abspath(request.lora_path)
            self._client.administer(
                "/v1/load_lora_adapter", lora_name=name, lora_path=path, load_inplace=True
            )
        self._names.pop(request, None)
        self._names[request] = name
