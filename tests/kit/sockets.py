"""A Responses client over WebSocket."""

import json

from websockets.sync.client import connect

from tests.kit.streams import request

_LAST = ("response.completed", "response.incomplete", "response.failed", "error")


def open_socket(relay, headers=None, path="/v1/responses"):
    return connect(f"ws://127.0.0.1:{relay.port}{path}", additional_headers=headers, proxy=None, max_size=None)


def create(socket, **fields):
    socket.send(json.dumps({"type": "response.create", **request("responses", **fields)}))


def read_turn(socket):
    events = [json.loads(socket.recv(20))]
    while events[-1]["type"] not in _LAST:
        events.append(json.loads(socket.recv(20)))
    return events


def turn(socket, **fields):
    create(socket, **fields)
    return read_turn(socket)
