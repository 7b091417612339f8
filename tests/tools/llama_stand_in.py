#!/usr/bin/env python3
"""Stands in for llama-server. It notes its flags beside its GGUF file, and obeys those named --test-*."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def value_of(flag):
    return sys.argv[sys.argv.index(flag) + 1]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        made = min(body["max_tokens"], 4) if "--test-stop-early" in sys.argv else body["max_tokens"]
        usage = {
            "prompt_tokens": len(body["prompt"]),
            "completion_tokens": made,
            "prompt_tokens_details": {"cached_tokens": 7},
        }
        self.do_GET()
        for event in [*[{"choices": [{"text": "a"}]}] * made, {"choices": [], "usage": usage}]:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


if __name__ == "__main__":
    if "--version" in sys.argv:
        print("version: 7 (abc)\nbuilt with care", file=sys.stderr)
        sys.exit()
    if "--test-crash" in sys.argv:
        sys.exit("cannot load the model")
    with open(value_of("-m") + ".launches", "a") as launches:
        print(*sys.argv[3:-4], file=launches)
    ThreadingHTTPServer((value_of("--host"), int(value_of("--port"))), Handler).serve_forever()
