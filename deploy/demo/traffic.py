"""Sends the demo relay a steady mix of requests for a set time, and prints how they ended."""

import argparse
import asyncio
import random
from collections import Counter
from typing import Any

import httpx

ROUTES = ("live", "continued", "whole")
PATHS = ("chat/completions", "responses", "messages")
LONGEST_REQUEST = 30
TOOL = {"name": "write_file", "description": "Writes a file."}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "body": {"type": "string"}}}


def request_for(path: str, route: str, prompt: str, *, with_tool: bool) -> dict[str, Any]:
    turns = [{"role": "user", "content": prompt}]
    fields, tool = {
        "chat/completions": ({"messages": turns}, {"type": "function", "function": {**TOOL, "parameters": SCHEMA}}),
        "responses": ({"input": turns, "store": False}, {"type": "function", **TOOL, "parameters": SCHEMA}),
        "messages": ({"messages": turns, "max_tokens": 1000}, {**TOOL, "input_schema": SCHEMA}),
    }[path]
    return {"model": route, "stream": True, **fields, **({"tools": [tool]} if with_tool else {})}


async def ask(http: httpx.AsyncClient, path: str, request: dict[str, Any]) -> str:
    try:
        async with asyncio.timeout(LONGEST_REQUEST):
            response = await http.post(path, json=request)
    except httpx.TransportError, TimeoutError:
        return "no response"
    if not response.is_success:
        return f"HTTP {response.status_code}"
    return "ended in an error" if b'"error":{' in response.content else "answered"


async def send(base_url: str, seconds: float, rate: float, seed: int | None) -> Counter[str]:
    dice = random.Random(seed)
    endings: Counter[str] = Counter()
    clock = asyncio.get_running_loop().time
    async with (
        httpx.AsyncClient(base_url=base_url, timeout=None, trust_env=False) as http,
        asyncio.TaskGroup() as tasks,
    ):
        start, number = clock(), 0
        while clock() - start < seconds:
            number += 1
            path = dice.choice(PATHS)
            request = request_for(path, dice.choice(ROUTES), f"Question {number}", with_tool=dice.random() < 0.3)
            tasks.create_task(ask(http, path, request)).add_done_callback(lambda done: endings.update([done.result()]))
            await asyncio.sleep(min(number / rate, seconds) - (clock() - start))
    return endings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url", help="the demo relay's, ending in /v1")
    parser.add_argument("--seconds", type=float, default=900, help="up to a day (default: %(default)s)")
    parser.add_argument("--rate", type=float, default=5, help="requests a second, up to 100 (default: %(default)s)")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    if not (0 < options.seconds <= 86400 and 0 < options.rate <= 100):
        parser.error("--seconds must be above 0 and at most 86400, and --rate above 0 and at most 100")
    endings = asyncio.run(send(options.base_url, options.seconds, options.rate, options.seed))
    for ending, count in endings.most_common():
        print(f"{count:6} {ending}")
    if not endings["answered"]:
        raise SystemExit(f"No request was answered. Is the demo relay at {options.base_url}?")


if __name__ == "__main__":
    main()
