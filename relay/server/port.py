"""The listening socket, and handing it from a running relay to the one that replaces it.

The socket itself changes hands, so the connections that wait in its queue are not lost. It travels over an abstract
Unix socket, the "door": like the port, that belongs to the network namespace, and leaves no file behind.
"""

import asyncio
import contextlib
import errno
import os
import socket
import struct
import sys

from relay.config import ConfigError
from relay.telemetry.logs import log

_HAS_DOORS = sys.platform == "linux"
_PATIENCE = 10


class Port:
    def __init__(self, host: str, number: int, *, replace: bool) -> None:
        """Bound but not listening, so that a connection succeeds only once it can be served."""
        self.host, self._number = host, number
        self._door: socket.socket | None = None
        self._predecessor: socket.socket | None = None
        try:
            self.listener = _bind(host, number)
        except OSError as error:
            if not (replace and error.errno == errno.EADDRINUSE):
                raise self.refusal(error) from None
            self._borrow()
        address, self._number = self.listener.getsockname()[:2]
        self.url = f"http://[{address}]:{self._number}" if ":" in address else f"http://{address}:{self._number}"

    def refusal(self, error: OSError) -> ConfigError:
        advice = "Choose another --host or --port"
        if error.errno == errno.EADDRINUSE:
            advice += ", or add --replace to take over from a relay there"
        return ConfigError(f"cannot listen on {self.host}:{self._number}: {error.strerror}. {advice}")

    def claim(self) -> None:
        """Says that this relay now serves. Until then, the one that it replaces carries on as if nothing happened."""
        if self._predecessor is not None:
            with self._predecessor, contextlib.suppress(OSError):  # it may have stopped meanwhile
                self._predecessor.send(b"!")
        elif _HAS_DOORS:
            try:
                self._door = socket.socket(socket.AF_UNIX)
                self._door.bind(self._door_name())
                self._door.listen()
            except OSError as error:
                self._door = None
                log.warning("not_replaceable", cause=error.strerror, note="--replace cannot take over from this relay")

    async def handed_over(self) -> None:
        """Returns once another relay has claimed the port."""
        loop, door = asyncio.get_running_loop(), self._door
        if door is None:
            return await loop.create_future()  # type: ignore[no-any-return]
        door.setblocking(False)
        while True:
            try:
                with (await loop.sock_accept(door))[0] as successor:
                    if _is_same_user(successor):
                        socket.send_fds(successor, [b"!"], [self.listener.fileno(), door.fileno()])
                        if await loop.sock_recv(successor, 1):
                            return self.close()
            except OSError:  # it has gone, or there is no file descriptor to spare
                await asyncio.sleep(0.1)

    def keep_only_the_listener(self) -> None:
        for each in (self._door, self._predecessor):
            if each is not None:
                each.close()

    def close(self) -> None:
        self.keep_only_the_listener()
        self.listener.close()

    def _borrow(self) -> None:
        sockets: list[int] = []
        self._predecessor = predecessor = socket.socket(socket.AF_UNIX)
        predecessor.settimeout(_PATIENCE)
        with contextlib.suppress(OSError):
            predecessor.connect(self._door_name())
            if _is_same_user(predecessor):
                sockets = socket.recv_fds(predecessor, 1, 2)[1]
        if len(sockets) != 2:
            raise ConfigError(
                f"cannot replace what listens on {self.host}:{self._number}. It must be a relay that has --replace "
                "itself, run on Linux by the same user, with the same --host. Stop it instead"
            )
        self.listener, self._door = (socket.socket(fileno=each) for each in sockets)

    def _door_name(self) -> str:
        with _bind(self.host, 0) as resolved:
            return f"\0relay/{resolved.getsockname()[0]}/{self._number}"


def _bind(host: str, number: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, number))
    except OSError:
        listener.close()
        raise
    return listener


def _is_same_user(connection: socket.socket) -> bool:
    """Whoever holds the listening socket gets the clients' keys."""
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())
