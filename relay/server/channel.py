"""Calls between the supervisor and a worker, in both directions, over a socket pair that only they hold."""

import asyncio
import contextlib
import inspect
import itertools
import pickle
import socket
from collections.abc import Callable, Mapping
from typing import Any


class Gone(Exception):
    """The other process has ended."""


class Channel:
    def __init__(self, end: socket.socket, offered: Mapping[str, Callable[..., Any]]) -> None:
        self.end, self._offered = end, offered
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._gone = False

    async def call(self, name: str, *arguments: Any) -> Any:
        """Returns what the other side's function returns, or raises what it raises."""
        if self._gone:
            raise Gone
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(number, name, arguments)
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    def tell(self, name: str, *arguments: Any) -> None:
        """A call whose result nobody waits for."""
        self._send(None, name, arguments)

    async def run(self) -> None:
        """Carries calls until the other process ends."""
        reader, writer = await asyncio.open_connection(sock=self.end)
        writing = asyncio.create_task(self._write(writer))
        try:
            with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    size = int.from_bytes(await reader.readexactly(4))
                    self._receive(*pickle.loads(await reader.readexactly(size)))
        finally:
            self._gone = True
            writing.cancel()
            writer.close()
            for number in self._waiting:
                self._receive(number, None, Gone())

    async def _write(self, writer: asyncio.StreamWriter) -> None:
        while data := await self._outbox.get():
            writer.write(len(data).to_bytes(4) + data)

    def _send(self, number: int | None, name: str | None, content: Any) -> None:
        """A message with no name is the result of the call with that number."""
        self._outbox.put_nowait(pickle.dumps((number, name, content)))

    def _receive(self, number: int | None, name: str | None, content: Any) -> None:
        if name is not None:
            task = asyncio.create_task(self._answer(number, name, content))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        elif number is not None and (waiting := self._waiting.get(number)) and not waiting.done():
            (waiting.set_exception if isinstance(content, Exception) else waiting.set_result)(content)

    async def _answer(self, number: int | None, name: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = self._offered[name](*arguments)
            result = await result if inspect.isawaitable(result) else result
        except Exception as error:
            if number is None:
                raise
            result = error
        if number is not None:
            self._send(number, None, result)
