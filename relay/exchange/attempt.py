"""One try at one target, on any path: sending the request, its clocks, and a response that is an error."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass, replace
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any

from relay.accounting.record import AttemptRecord
from relay.core import errors, recovery
from relay.core.limits import ERROR_BODY_BYTES, HELD_BYTES, MIB
from relay.core.verdict import LOST, OUR_OWN, Cut, Failure, Verdict, failed, truncated
from relay.exchange.failures import HttpError
from relay.upstream import headers
from relay.upstream.connection import Connection, Headers, Listener
from relay.upstream.pool import OutOfResources, Unreachable
from relay.upstream.provider import Upstream
from relay.upstream.upload import Upload, in_slices
from relay.wire.codings import CodingError, CompressibleBody, Inflater, inflater_for

if TYPE_CHECKING:
    from relay.exchange.driver import Driver

REDIAL_WITHIN = 1.0  # a pooled connection that closes later than this may have begun the work
_QUICKLY_MASKED = 2**14


@dataclass(slots=True)
class Outgoing:
    head: bytes
    body: CompressibleBody | Upload
    streams: bool = False  # it asks for a stream, so silence counts from the start
    is_fresh: bool = False  # it must not be sent twice, so it cannot risk a pooled connection having gone stale


class Attempt(Listener):
    """It is driven by its connection and its owner's timer. Only dialling and uploading need a task."""

    translated = False
    has_output = False
    status = 0
    http_error: HttpError | None = None
    sent_at: float | None = None
    received = 0  # bytes of the body
    _unmasked = 0  # bytes of an error's body that wait for a thread
    _connection: Connection | None = None
    _task: asyncio.Task[None] | None = None
    _inflater: Inflater | None = None
    _error_body: bytearray | None = None
    _on_the_clock = False  # no clock runs while dialling, or waiting for the client
    _is_uploading = False
    _hung_up_late = False

    def __init__(
        self, owner: Driver, index: int, upstream: Upstream, record: AttemptRecord, outgoing: Outgoing
    ) -> None:
        self._owner, self.index, self.upstream, self.record = owner, index, upstream, record
        self._policy, self._streams = owner.policy, outgoing.streams
        self.outgoing: Outgoing | None = outgoing  # until a response shows that it need not be sent again
        self.headers: Headers = []
        self._byte_at = self._progress_at = record.started

    @property
    def may_be_accepted(self) -> bool:
        return self.sent_at is not None and self.status < 300

    @property
    def was_refused(self) -> bool:
        """Outright, so that it cost nothing."""
        verdict = self.record.verdict
        return not (self.has_output or self._hung_up_late) and verdict is not None and recovery.is_refusal(verdict)

    @property
    def buffered(self) -> int:
        return len(self._error_body or b"") + self._unmasked

    def start(self) -> None:
        assert self.outgoing is not None
        if not self.outgoing.is_fresh and (connection := self.upstream.origin.take()):
            self._send(connection)
        else:
            self._run(self._dial())

    def finish(self, verdict: Verdict) -> None:
        """Lets go of the upstream and completes the record. The first verdict stands."""
        record = self.record
        if record.verdict is not None:
            return
        verdict = record.verdict = self._conclude(verdict)
        record.ended, self.outgoing, self._error_body, self._on_the_clock = monotonic(), None, None, False
        if verdict.outcome in LOST and verdict.reason not in OUR_OWN:
            record.evidence = self._evidence(record.ended)
        if self._task is not None:
            self._task.cancel()
        if self._connection is not None:
            is_over = verdict.answered or self.http_error is not None
            self._connection.release(reuse=is_over and not self._is_uploading)
        self._task = self._connection = None
        self._owner.on_attempt_ended(self)

    def check_clocks(self, now: float) -> float:
        """Ends the attempt if a timeout has passed. Returns when to look again."""
        if not self._on_the_clock:
            return inf
        if self._error_body is not None:
            deadline, name = self._progress_at + max(self._policy.terminal_grace, 1), ""
        else:
            deadline, name = self._deadline()
        if now < deadline:
            return min(deadline, now + self._policy.idle_timeout)  # by then a JSON answer may have become a stream
        if self._error_body is not None:
            self._end_error(None)
        else:
            self._on_cut(Cut.STALL, f"{name} passed.")
        return inf

    # Called by the connection

    def on_head(self, status: int, received: Headers) -> None:
        self.status, self.headers, self.outgoing = status, received, None
        self._byte_at, named = monotonic(), dict(received)
        self.record.provider_request_id = headers.provider_request_id(named, self._owner.masker)
        if status >= 300 and not self._passes_status(status):
            self._error_body = bytearray()
            self._start_clocks()
        try:
            self._inflater = inflater_for(named.get(b"content-encoding"))
        except CodingError as error:
            self._on_unreadable(error)

    def on_data(self, data: bytes) -> None:
        self._read(data, None)

    def on_end(self, data: bytes, whole: bool) -> None:
        connection, outgoing = self._connection, self.outgoing
        if self.status:
            self._read(data, whole)
            return
        assert connection is not None and outgoing is not None and self.sent_at is not None
        self._hung_up_late = monotonic() - self.sent_at > REDIAL_WITHIN
        if connection.uses > 1 and not (connection.heard or self._hung_up_late):  # the upstream had given it up
            connection.release(reuse=False)
            self._connection, self._on_the_clock, self.sent_at = None, False, None
            self._run(self._dial())
        else:
            self.finish(
                self.unreachable("it did not answer in HTTP" if connection.heard else "it closed the connection")
            )

    def on_bug(self, error: Exception) -> None:
        self._owner.on_bug(error)

    # For each kind of attempt

    @abstractmethod
    def _on_body(self, data: bytes, end: Cut | None) -> None:
        """`end` is EOF or RESET with the last bytes."""

    @abstractmethod
    def _deadline(self) -> tuple[float, str]: ...

    def _on_cut(self, cut: Cut, detail: str) -> None:
        self.finish(truncated(cut, detail))

    def _conclude(self, verdict: Verdict) -> Verdict:
        return verdict

    def _passes_status(self, status: int) -> bool:
        return False

    def _evidence(self, now: float) -> dict[str, Any]:
        silence = round((now - max(self._byte_at, self._progress_at)) * 1000)
        server = headers.of_the_server(self.headers, self._owner.masker)
        return {"frames": 0, "bytes": self.received, "last_event": None, "silence_ms": silence, "headers": server}

    def unreachable(self, cause: object) -> Verdict:
        if isinstance(cause, OutOfResources):
            return failed(Failure.OVERLOADED, 503, f"The relay could not open a connection: {cause}.")
        return failed(Failure.UNREACHABLE, 502, f"The upstream {self.upstream.name} could not be reached: {cause}.")

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        if self._task is not None and self._task is not asyncio.current_task():
            self._task.cancel()
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        if task is self._task:
            self._task = None
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Unreachable | OutOfResources):
            self.finish(self.unreachable(error))
        elif isinstance(error, Exception):
            self.on_bug(error)

    async def _dial(self) -> None:
        policy = self._policy
        timeout = min(policy.connect_timeout, (self._streams and policy.first_output_timeout) or inf)
        self._send(await self._owner.pool.dial(self.upstream.origin, timeout))

    def _send(self, connection: Connection) -> None:
        assert self.outgoing is not None
        head, body = self.outgoing.head, self.outgoing.body
        self._connection, self.sent_at = connection, monotonic()
        connection.begin(self, bodiless=head.startswith(b"HEAD"))
        if isinstance(body, CompressibleBody) and len(body) <= 2 * MIB:
            connection.write(head, bytes(body))
            self._start_clocks()
            return
        connection.write(head)
        self._is_uploading = True
        if isinstance(body, CompressibleBody):  # TLS would encrypt all of it at once, into a copy
            self._run(self._upload(connection, in_slices(bytes(body)), chunked=False))
            self._start_clocks()
        else:
            self._run(self._upload(connection, body.pieces(), chunked=body.length is None))

    async def _upload(self, connection: Connection, pieces: AsyncIterator[bytes], *, chunked: bool) -> None:
        """Runs beside the reading of the response, which may begin before the upload ends."""
        async for data in pieces:
            if self.status >= 300 or not connection.write(
                *((b"%x\r\n" % len(data), data, b"\r\n") if chunked else (data,))
            ):
                return None
            try:
                async with asyncio.timeout(self._policy.idle_timeout):
                    await connection.drain()
            except TimeoutError:
                return self._on_cut(Cut.STALL, "It stopped reading the request.")
        connection.write(b"0\r\n\r\n" if chunked else b"")
        self._is_uploading = False
        return self._start_clocks()

    def _start_clocks(self) -> None:
        if self.record.verdict is None:
            self._byte_at = self._progress_at = monotonic()
            self._on_the_clock = True
            self._owner.wake_by(self._byte_at)

    def _wait_for_client(self) -> None:
        self._on_the_clock = False
        if self._connection is not None:
            self._connection.pause()
        self._owner.client.when_drained(self._on_client_drained)

    def _on_client_drained(self) -> None:
        self._start_clocks()
        if self._connection is not None:
            self._connection.resume()

    def _inflated(self, data: bytes, limit: int = HELD_BYTES) -> bytes:
        return data if self._inflater is None else self._inflater.feed(data, limit)

    def _read(self, data: bytes, whole: bool | None) -> None:
        if data:
            self._byte_at = monotonic()
            self.received += len(data)
        try:
            if (body := self._error_body) is None:
                self._on_body(data, None if whole is None else Cut.EOF if whole else Cut.RESET)
                return
            body += self._inflated(data, ERROR_BODY_BYTES)
        except CodingError as error:
            self._on_unreadable(error)
            return
        if whole is not None or len(body) > ERROR_BODY_BYTES:
            self._end_error(bytes(body) if whole and len(body) <= ERROR_BODY_BYTES else None)
        else:
            self._owner.account()

    def _on_unreadable(self, error: CodingError) -> None:
        if self._error_body is None:
            self._on_cut(Cut.MALFORMED, f"It was sent so that {error}.")
        else:
            self._end_error(None)

    def _end_error(self, body: bytes | None) -> None:
        if body is None or len(body) <= _QUICKLY_MASKED:
            self._on_error(*self._read_error(body))
            return

        async def read_in_a_thread() -> None:
            self._on_error(*await self._owner.heavy.run(len(body), self._read_error, body))

        self._on_the_clock, self._error_body, self._unmasked = False, None, len(body)
        self._run(read_in_a_thread())
        self._owner.account()

    def _read_error(self, body: bytes | None) -> tuple[Verdict, bytes | None]:
        masker = self._owner.masker
        return errors.http_error(self.status, body or b"", masker), body and masker.body(body)

    def _on_error(self, verdict: Verdict, masked: bytes | None) -> None:
        masker, named = self._owner.masker, dict(self.headers)
        wait = headers.retry_after(named)
        verdict = replace(
            verdict,
            retry_after=verdict.retry_after if wait is None else wait,
            repeatable=verdict.repeatable and named.get(b"x-should-retry", b"").lower() != b"false",
        )
        if self.status >= 400:  # a redirect stays here: the client's SDK would follow it, with its key
            returned = headers.returned(self.status, self.headers, masker)
            self.http_error = HttpError(returned, masked, self.status)
        self.finish(verdict)
