"""An attempt whose response goes to the client unread, but for the usage that it may end in."""

import json
import re
from collections.abc import Callable
from time import monotonic

from relay.accounting.record import AttemptRecord
from relay.core.limits import HELD_BYTES
from relay.core.verdict import PASSED, Cut, Verdict, truncated
from relay.dialects.usage import read_usage
from relay.exchange.attempt import Attempt, Outgoing
from relay.exchange.driver import Driver
from relay.model.usage import Usage
from relay.upstream.connection import Headers
from relay.upstream.provider import Upstream
from relay.wire.codings import CodingError
from relay.wire.jsonx import Json, loads_object, obj, string

_KEPT = 2**13  # of each end of a body
_USAGE = re.compile(rb'"usage"\s*:\s*(?=\{)')
_PRICED_BY = re.compile(rb'"(model|service_tier)"\s*:\s*"([ !#-\[\]-~]{1,256})"')
_IMAGE = re.compile(rb'"(?:b64_json|url)"\s*:\s*"')
_DECODER = json.JSONDecoder()


class Meter:
    """Finds the usage at either end of a body of any size."""

    def __init__(self, known: Json, *, counts_images: bool, start_bytes: int = _KEPT) -> None:
        self._known, self._counts_images = known, counts_images  # units that the request tells
        self._start = self._end = b""
        self._start_bytes = start_bytes
        self._images = 0

    def feed(self, data: bytes) -> None:
        if self._counts_images:
            seam = self._end[-32:]
            self._images += len(_IMAGE.findall(seam + data)) - len(_IMAGE.findall(seam))
        self._start += data[: self._start_bytes - len(self._start)]
        self._end = (self._end + data[-_KEPT:])[-_KEPT:]

    def names(self) -> Json:
        """The answer's model and tier."""
        return {
            key.decode(): name.decode() for kept in (self._start, self._end) for key, name in _PRICED_BY.findall(kept)
        }

    def id(self) -> str:
        """Of the object that a short answer holds."""
        return string(loads_object(self._start).get("id"))[:512]

    def report(self) -> Json:
        for kept in (self._end, self._start):
            for found in reversed(list(_USAGE.finditer(kept))):
                try:
                    return obj(_DECODER.raw_decode(kept[found.end() :].decode(errors="replace"))[0])
                except ValueError, RecursionError:
                    continue
        return {"images": self._images} if self._images else self._known


class CopyingAttempt(Attempt):
    def __init__(
        self,
        owner: Driver,
        start_response: Callable[[Attempt, int | None], None],
        index: int,
        upstream: Upstream,
        record: AttemptRecord,
        outgoing: Outgoing,
        meter: Meter | None,
    ) -> None:
        super().__init__(owner, index, upstream, record, outgoing)
        self._start_response = start_response
        self._meter, self._is_read = meter, outgoing.head.startswith((b"GET ", b"HEAD "))

    def on_head(self, status: int, received: Headers) -> None:
        super().on_head(status, received)
        if self._error_body is None:
            self._start_clocks()
            if self._is_uploading or b"event-stream" in dict(received).get(b"content-type", b""):
                self._on_body(b"", None)  # otherwise the head waits for a byte, and a cut before that can be retried

    def _on_error(self, verdict: Verdict, masked: bytes | None) -> None:
        if self.status >= 400 or not self._is_read:
            super()._on_error(verdict, masked)
            return
        self._start_response(self, len(masked or b""))  # a download's redirect, which is the client's to follow
        self._owner.client.write(masked or b"", True)
        self.finish(PASSED)

    def _passes_status(self, status: int) -> bool:
        return status == 304

    def _on_unreadable(self, error: CodingError) -> None:
        self._meter = None
        if self._error_body is not None:
            super()._on_unreadable(error)

    def _on_body(self, data: bytes, end: Cut | None) -> None:
        if end is Cut.RESET and not (data or self.has_output):
            self.finish(truncated(end))
            return
        if not self.has_output:
            self.has_output, self.record.first_output = True, monotonic()
            self._start_response(self, None)
        has_room = self._owner.client.write(data, end is Cut.EOF)
        try:
            if self._meter is not None:
                for piece in (data,) if self._inflater is None else self._inflater.pieces(data, HELD_BYTES):
                    self._meter.feed(piece)
        except CodingError:
            self._meter = None
        if end is not None:
            self.finish(PASSED if end is Cut.EOF else truncated(end))
        elif not has_room:
            self._wait_for_client()

    def _deadline(self) -> tuple[float, str]:
        if self.status:
            return self._byte_at + self._policy.idle_timeout, "idle_timeout"
        return self._progress_at + self._policy.progress_timeout, "progress_timeout"

    def _conclude(self, verdict: Verdict) -> Verdict:
        if self._meter is not None and 200 <= self.status < 300 and (report := self._meter.report()):
            self.record.usage = read_usage(report) or Usage()  # other units too mark a total that lacks their price
            self.record.stated = {**self._meter.names(), "usage": report}
        return verdict
