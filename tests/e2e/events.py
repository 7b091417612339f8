"""Reads the streams whose events have names."""

import json


def named_events(server, path, **body):
    reply = server.http.post(path, json={**body, "stream": True})
    assert reply.status_code == 200, reply.text
    *events, rest = reply.text.split("\n\n")
    assert rest == ""
    read = []
    for event in events:
        name, data = event.split("\n")
        read.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {read[-1]['type']}"
    return [event for event in read if event["type"] != "ping"]
