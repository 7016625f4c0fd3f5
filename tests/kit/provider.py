"""A provider that plays a script. A request names its script in the x-script header, which the relay passes on."""

import contextlib
import json
import socket
import struct
import threading
import time
import uuid
import weakref
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from websockets.frames import Opcode
from websockets.protocol import Protocol, Side
from websockets.utils import accept_key


@dataclass
class Reply:
    """`steps` are bytes to send, seconds to wait, or an Event to wait for.

    `end` is "eof", "drop" (close mid-body), "reset", "hang" (until the other side closes), or "mute" (close without
    answering at all). On a WebSocket each frame is a message, "eof" leaves the socket open and "close" closes it.
    """

    steps: list = field(default_factory=list)
    end: str = "eof"
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


def json_reply(value, status=200, **headers):
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    body = value if isinstance(value, bytes) else json.dumps(value).encode()
    return Reply([body], status=status, headers={"content-type": "application/json", **named})


def http_error(status, code=None, message="no", **headers):
    return json_reply({"error": {"message": message, "code": code}}, status, **headers)


@dataclass
class Asked:
    method: str
    path: str
    headers: dict
    body: bytes
    port: int
    closed: threading.Event = field(default_factory=threading.Event)
    at: float = field(default_factory=time.monotonic)

    @property
    def upstream(self):
        return self.path.split("/")[1]

    @property
    def json(self):
        return json.loads(self.body)


class Script:
    """One reply per request, the last repeating. A reply is a Reply, a list of steps, or a function of the Asked."""

    def __init__(self, replies):
        self.replies, self.asked = replies, []
        self.upgrade_refusal = None  # the Reply to a WebSocket's handshake, if it is not to be accepted
        self.headers = {"x-script": uuid.uuid4().hex}
        self._lock = threading.Lock()

    @property
    def upstreams(self):
        return "".join(asked.upstream for asked in self.asked)

    def reply_to(self, asked):
        with self._lock:
            reply = self.replies[min(len(self.asked), len(self.replies) - 1)]
            self.asked.append(asked)
        reply = reply(asked) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else Reply(reply)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        asked = Asked(self.command, self.path, headers, self._body(), self.client_address[1])
        script = self.server.scripts.get(headers.get("x-script"))
        if script and headers.get("upgrade") == "websocket":
            if not (reply := script.upgrade_refusal):
                return self._serve_socket(script, asked)
        else:
            reply = script.reply_to(asked) if script else http_error(404, message="no script")
        self.close_connection = reply.end != "eof"
        with contextlib.suppress(OSError):
            if reply.end != "mute":
                self._play(reply)
        return asked.closed.set()

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = serve

    def _body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def _play(self, reply):
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        for step in self._in_time(reply.steps):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))
        if reply.end == "eof":
            self.wfile.write(b"0\r\n\r\n")
        elif reply.end == "hang":
            self.rfile.read(1)
        elif reply.end == "reset":
            time.sleep(0.1)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()

    def _serve_socket(self, script, handshake):
        """Each message is an Asked of its own, and all share the socket's `closed`."""
        self.send_response_only(101)
        accepted = accept_key(handshake.headers["sec-websocket-key"])
        for name, value in {"upgrade": "websocket", "connection": "upgrade", "sec-websocket-accept": accepted}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection, protocol = True, Protocol(Side.SERVER, max_size=None)
        with contextlib.suppress(OSError):
            for message in self._messages(protocol):
                reply = script.reply_to(replace(handshake, method="WEBSOCKET", body=message))
                for step in self._in_time(reply.steps):
                    protocol.send_text(step.partition(b"data: ")[2].strip() or step)
                    self.wfile.write(b"".join(protocol.data_to_send()))
                if reply.end == "close":
                    protocol.send_close(1000)
                    self.wfile.write(b"".join(protocol.data_to_send()))
                if reply.end not in ("eof", "hang"):
                    break
        handshake.closed.set()

    def _messages(self, protocol):
        message = b""
        while data := self.rfile.read1():
            protocol.receive_data(data)
            self.wfile.write(b"".join(protocol.data_to_send()))  # pongs, and the answer to a close
            for frame in protocol.events_received():
                if frame.opcode is Opcode.CLOSE:
                    return
                if frame.opcode in (Opcode.TEXT, Opcode.CONT):
                    message += frame.data
                    if frame.fin:
                        yield message
                        message = b""

    @staticmethod
    def _in_time(steps):
        for step in steps:
            if isinstance(step, threading.Event):
                step.wait(30)
            elif not isinstance(step, bytes):
                time.sleep(step)
            elif step:
                yield step

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """Serves any number of upstreams, told apart by the first part of the path."""

    request_queue_size = 256

    def __init__(self, tls=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.scripts = {}
        self._connections = weakref.WeakSet()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_idle_connections(self):
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, *_):
        pass  # the relay hangs up on purpose

    def upstream(self, name="a", **settings):
        return {"base_url": f"{self.url}/{name}/v1", **settings}

    def script(self, *replies):
        script = Script(replies)
        self.scripts[script.headers["x-script"]] = script
        return script

    def script_for_all(self, *replies):
        """For clients that send no x-script header."""
        self.scripts[None] = Script(replies)
        return self.scripts[None]
