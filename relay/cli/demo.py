"""`relay demo`: each fault, as a client sees it directly and through a real relay."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
import yaml
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from relay.faults import provider
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json, obj, objects, string

_SCENES = (
    *("healthy", "drop:first=1", "half-call:first=1,say=1", "half-call:first=1", "empty:first=1", "500:first=2"),
    *("eof", "drop", "reset", "stall", "done", "error", "malformed", "429", "500", "half-call", "bad-call"),
)
_TIMEOUT = 3.0  # the relay's idle_timeout here is a fifth of it, which leaves room for its continuations


async def run() -> None:
    async with (
        _faulty_provider() as direct,
        _relay(direct) as relayed,
        httpx.AsyncClient(timeout=_TIMEOUT, trust_env=False) as http,
    ):
        rows = await asyncio.gather(*(_scene(http, direct, relayed, model) for model in _SCENES))
    table = Table("Fault", "Direct", "Through relay", box=box.SIMPLE_HEAD, show_lines=True, pad_edge=False)
    table.add_column("Verdict in the row", no_wrap=True)
    table.columns[0].overflow = "fold"
    for row in rows:
        table.add_row(*row)
    console = Console()
    console.print(table)
    console.print("first=N fails only the first N tries, so the answer can be saved. The other faults never let up.")


async def _scene(http: httpx.AsyncClient, direct: str, relayed: str, model: str) -> list[Text]:
    (without, _), (through, request_id) = await asyncio.gather(
        _ask(http, direct, model, "directly"), _ask(http, relayed, model, "through the relay")
    )
    row = (await http.get(f"{relayed}/relay/requests/{request_id}")).json()
    attempts = row["attempts"]
    verdict = f"{row['outcome']}\n{row['reason']}"
    if len(attempts) > 1:
        verdict += f"\n{len(attempts)} attempts"
        verdict += f" ({attempts[-1]['kind']})" if row["outcome"] == "completed" else ""
    return [Text(model.replace(":", ":\n").replace(",", ",\n")), without, through, Text(verdict)]


async def _ask(http: httpx.AsyncClient, base: str, model: str, prompt: str) -> tuple[Text, str]:
    """Reads a Chat stream the way a plain client loop does."""
    request = {"model": model, "stream": True, "messages": [{"role": "user", "content": prompt}]}
    framer, events, request_id, ending = sse.Framer(), list[Json](), "", ""
    try:
        async with http.stream("POST", f"{base}/v1/chat/completions", json=request) as response:
            request_id = response.headers.get("x-relay-request-id", "")
            if response.is_error:
                ending = f"HTTP {response.status_code}"
            async for data in response.aiter_bytes():
                for payload in filter(None, (sse.fields(frame)[1] for frame in framer.feed(data))):
                    events += [] if payload == b"[DONE]" else [jsonx.loads(payload)]
    except httpx.TimeoutException:
        ending = "hangs"
    except httpx.TransportError:
        ending = "socket error"
    except ValueError:
        ending = "JSON parse error"
    return _describe(events, ending), request_id


def _describe(events: list[Json], ending: str) -> Text:
    choices = [choice for event in events for choice in objects(event.get("choices"))]
    deltas = [obj(choice.get("delta")) for choice in choices]
    words = "".join(string(delta.get("content")) for delta in deltas).split()
    calls = [obj(call.get("function")) for delta in deltas for call in objects(delta.get("tool_calls"))]
    got = [f'{len(words)} words, "…{words[-1]}"'] if words else []
    whole = any(choice.get("finish_reason") for choice in choices)
    if calls:
        parses = jsonx.is_json("".join(string(call.get("arguments")) for call in calls))
        got.append("a whole call" if parses else "half a call")
        whole = whole and parses
    if any("error" in event for event in events):
        ending = "an error frame"
    note = (ending, "yellow") if ending else ("finished", "green") if whole else ("NO ERROR", "bold red")
    return Text.assemble(*(f"{line}\n" for line in got), note)


@contextlib.asynccontextmanager
async def _faulty_provider() -> AsyncIterator[str]:
    server = provider.server("127.0.0.1", 0)
    serving = asyncio.create_task(server.serve())
    while not (server.started or serving.done()):
        await asyncio.sleep(0.01)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        await serving


@contextlib.asynccontextmanager
async def _relay(upstream: str) -> AsyncIterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "upstreams": {"faults": {"base_url": f"{upstream}/v1"}},
            "policy": {"idle_timeout": _TIMEOUT / 5, "backoff": 0.02, "patience": 0.5, "retry_budget": None},
            "ledger": f"sqlite:///{folder}/ledger.db",
        }
        file = Path(folder, "relay.yaml")
        file.write_text(yaml.safe_dump(config))
        command = (sys.executable, "-m", "relay", "serve", "--config", str(file), "--port", "0")
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        process = await asyncio.create_subprocess_exec(*command, env=environment, stderr=asyncio.subprocess.PIPE)
        try:
            assert process.stderr is not None
            line = await process.stderr.readline()
            while line and b'"listening"' not in line:
                sys.stderr.buffer.write(line)
                line = await process.stderr.readline()
            if not line:
                raise SystemExit("relay: the demo's relay did not start")
            yield jsonx.loads(line)["base_url"].removesuffix("/v1")
        finally:
            if process.returncode is None:
                process.terminate()
            await process.communicate()
