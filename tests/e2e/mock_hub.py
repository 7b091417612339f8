"""A Hugging Face hub on loopback. Like the real one, it redirects weights to a CDN and the rest to itself."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

MODEL = "owner/tiny"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not (answer := self.server.answer(self)):
            return  # The connection is dropped.
        status, headers, body = answer
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):  # The client may want only the start.
                self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 64  # The default drops some of a burst of connections, for a second each.


@contextlib.contextmanager
def listen(answer):
    with Listener(("127.0.0.1", 0), Handler) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class MockHub(contextlib.ExitStack):
    def __init__(self, files):
        super().__init__()
        self.files = files
        self.commit = "a" * 40
        self.branch = "main"
        self.token = None  # If set, the model is gated.
        self.damage = lambda body: (200, {}, body)  # The CDN's answer for the bytes asked for.
        self.honours_ranges = True
        self.etags = {}  # Overrides, by name.
        self.requests = 0
        self.downloads = []
        self.ranges = []
        self.tokens_at_cdn = []
        self.url = self.enter_context(listen(self.answer))
        self.cdn_url = self.enter_context(listen(self.answer_as_cdn)).replace("127.0.0.1", "localhost")

    def answer(self, request):
        self.requests += 1
        parts = re.fullmatch(r"(.*/(?:resolve|resolve-cache|revision))/([^/]+)(?:/(.+))?", request.path)
        prefix, revision, name = parts[1], urllib.parse.unquote(parts[2]), parts[3]
        if prefix not in (f"/{MODEL}/resolve", "/resolve-cache", f"/api/models/{MODEL}/revision"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return 403 if request.headers["Authorization"] else 401, {"X-Error-Code": "GatedRepo"}, b""
        if revision not in (self.branch, self.commit):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if prefix.startswith("/api/"):
            listing = {"sha": self.commit, "siblings": [{"rfilename": name} for name in self.files]}
            return 200, {}, json.dumps(listing).encode()
        headers = {"X-Repo-Commit": self.commit}
        if name not in self.files:
            return 404, {**headers, "X-Error-Code": "EntryNotFound"}, b""

        body = self.files[name]
        if name.endswith((".safetensors", ".bin", ".pth", ".gguf")):
            headers["X-Linked-Etag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            headers["X-Linked-Size"] = len(body)
            return 302, {**headers, "ETag": '"0"', "Location": f"{self.cdn_url}/{name}"}, b"Found"
        if prefix != "/resolve-cache":
            return 307, {**headers, "Location": f"/resolve-cache/{self.commit}/{name}"}, b"Moved"
        if request.command == "GET":
            self.downloads.append(name)
        etag = self.etags.get(name, hashlib.sha1(b"blob %d\0%s" % (len(body), body)).hexdigest())
        return 200, {**headers, "ETag": f'W/"{etag}"'}, body

    def answer_as_cdn(self, request):
        self.downloads.append(request.path[1:])
        self.tokens_at_cdn.append(request.headers["Authorization"])
        self.ranges.append(asked := request.headers["Range"])
        whole = self.files[request.path[1:]]
        first = int(re.fullmatch(r"bytes=(\d+)-", asked)[1]) if asked and self.honours_ranges else 0
        status, headers, body = self.damage(whole[first:])
        if status == 200 and first:
            return 206, {**headers, "Content-Range": f"bytes {first}-{len(whole) - 1}/{len(whole)}"}, body
        return status, headers, body
