"""Calls the server, on many connections at once and from the caller's own thread.

So Ctrl-C needs no handler: the exception closes the connections, and the server cancels their requests.
"""

import contextlib
import json
import resource
import selectors
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any, TypeVar

from tqdm.auto import tqdm

from quire._server import Server

T = TypeVar("T")
Body = dict[str, Any]
UseTqdm = bool | Callable[..., Any]

MOST_WAITING = 512  # The server's queue takes 1,024.
SPARE_FILES = 256  # For the rest of the caller's program.
RETRY_SECONDS = 0.05


class Overloaded(RuntimeError):
    """The server has no room for the request now."""


def _plain(value: Any) -> Any:
    """Token ids and seeds often come as NumPy's or PyTorch's types."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"Quire cannot take a value of type {type(value).__name__}")
    return value.tolist()


class _Connection:
    """Carries one request at a time. It has no timeout, and http.client knows nothing of proxies."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._http = HTTPConnection("127.0.0.1", server.port, timeout=None)

    def fileno(self) -> int:
        return self._http.sock.fileno()

    def close(self) -> None:
        """The next `send` connects again."""
        self._http.close()

    def send(self, path: str, body: Body | None, key: str) -> None:
        if not self._server.is_running():  # Another program may have its port by now.
            raise self._server.failure()
        data = None if body is None else json.dumps(body, default=_plain, allow_nan=False).encode()
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        with self._explained():
            self._http.request("GET" if body is None else "POST", path, data, headers)

    def receive(self) -> Any:
        with self._explained():
            response = self._http.getresponse()
            data = response.read()
        if response.status == HTTPStatus.OK:
            return json.loads(data) if "json" in response.getheader("Content-Type", "") and data else None
        message = json.loads(data)["error"]["message"]
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise Overloaded(message)
        raise (ValueError if response.status < HTTPStatus.INTERNAL_SERVER_ERROR else RuntimeError)(message)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, HTTPException) as error:
            raise self._server.failure() from error


def _allow_connections(wanted: int) -> int:
    """Raises the soft limit on open files, often 1,024, if it must. Returns how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, 2 * wanted + SPARE_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(1, min(wanted, soft - SPARE_FILES))


class Client:
    def __init__(self, server: Server) -> None:
        self._server = server
        engine = self._call("/page/state", None, server.key)[0]
        self.max_model_len: int = engine["max_model_len"]
        # A full batch, and enough in the queue to refill it while replies are being read.
        self._window = _allow_connections(engine["max_num_seqs"] + min(engine["max_num_seqs"], MOST_WAITING))

    def administer(self, path: str, **body: object) -> None:
        self._call(path, body, self._server.admin_key)

    def require_awake(self) -> None:
        """A request would wait for `wake_up`, which a script that is waiting cannot call."""
        if self._call("/is_sleeping", None, self._server.admin_key)["is_sleeping"]:
            raise RuntimeError("This LLM is asleep: call wake_up() first.")

    def post_each(
        self,
        path: str,
        items: Sequence[int],
        body_of: Callable[[int], Body],
        read: Callable[[int, Any], T],
        use_tqdm: UseTqdm = False,
    ) -> dict[int, T]:
        """Posts a body for each item, in that order, and returns what `read` makes of each one's reply."""
        results = {}
        make_bar = use_tqdm if callable(use_tqdm) else tqdm
        with (
            make_bar(total=len(items), desc="Processed prompts", disable=not use_tqdm) as bar,
            contextlib.closing(self._replies(path, items, body_of)) as replies,
        ):
            for item, reply in replies:
                results[item] = read(item, reply)
                bar.update()
        return results

    def _call(self, path: str, body: Body | None, key: str) -> Any:
        with contextlib.closing(_Connection(self._server)) as connection:
            connection.send(path, body, key)
            return connection.receive()

    def _replies(
        self, path: str, items: Sequence[int], body_of: Callable[[int], Body]
    ) -> Generator[tuple[int, Any], None, None]:
        """In the order in which they come.

        A request that finds the server full is sent again. A refusal takes one off the number in flight and a
        reply adds one, so that it settles at what the server has room for.
        """
        waiting = deque(items)
        busy: dict[int, _Connection] = {}
        ready: list[selectors.SelectorKey] = []
        spare: _Connection | None = None
        limit = self._window
        try:
            with selectors.DefaultSelector() as selector:
                while waiting or busy:
                    while waiting and len(busy) < limit:
                        item = waiting.popleft()
                        busy[item], spare = spare or _Connection(self._server), None
                        busy[item].send(path, body_of(item), self._server.key)
                        selector.register(busy[item], selectors.EVENT_READ, item)
                    if spare:  # It is used at once or never, as the server closes what stays idle.
                        spare.close()

                    while not ready:
                        ready = [key for key, _ in reversed(selector.select())]
                    item = selector.unregister(ready.pop().fileobj).data
                    spare = busy.pop(item)
                    try:
                        reply = spare.receive()
                    except Overloaded:
                        spare.close()
                        waiting.appendleft(item)
                        limit = max(1, len(busy))
                        if not busy:  # Cancelled requests, or another thread's, hold the room.
                            time.sleep(RETRY_SECONDS)
                    else:
                        limit = min(self._window, limit + 1)
                        yield item, reply
        finally:
            for connection in filter(None, [spare, *busy.values()]):
                connection.close()
