"""`relay check --probe`: asks each target a tiny question, and says what works and what to set."""

import asyncio
import re
from typing import Any, get_args

import typer
import yaml

from relay.accounting import display
from relay.cli.probe_client import ProbeClient, Reply
from relay.config import Config, globs
from relay.core.seam import PrefilledSeam, SeamMismatch
from relay.model.dialect import Prefill
from relay.upstream.pool import Pool

_NOT_SERVED = (404, 405, 501)
_NOT_FOR_CHAT = re.compile(r"embed|rerank|moderation|whisper|transcri|tts|audio|realtime|image|dall-e|search", re.I)
_CHEAP = re.compile(r"\b(mini|nano|haiku|flash|small)\b", re.I)
_ABOUT_THE_MODEL = re.compile(r"model|deployment", re.I)
# No fresh answer opens so, and one that merely finishes the sentence lacks the space.
_BEGINNING, _GOES_ON = "Exercise 47b. The quick brown fox jumps over the", " lazy"


def run(config: Config, model: str | None) -> bool:
    """Prints the findings. Returns whether every target works as it is configured."""

    async def probe_all() -> list[Findings]:
        wanted, pool = _models_by_upstream(config, model), Pool()  # for the relay's own proxies and certificates
        return await asyncio.gather(
            *(Findings(name, ProbeClient(config, name, pool)).gather(wanted[name]) for name in wanted)
        )

    findings = asyncio.run(probe_all())
    for each in findings:
        typer.echo("\n".join(["", *map(display.text, each.lines)]))
    if to_add := {each.name: each.to_add for each in findings if each.to_add}:
        text = yaml.safe_dump({"upstreams": to_add}, sort_keys=False, allow_unicode=True, default_flow_style=False)
        typer.echo(f"\nSettings to add:\n\n{text}", nl=False)
    return not any(each.is_faulty for each in findings)


def _models_by_upstream(config: Config, given: str | None) -> dict[str, list[str]]:
    """Names, or globs where the configuration names no model."""
    if not config.routes:
        return {name: [given or "*"] for name in config.upstreams}
    wanted: dict[str, list[str]] = {name: [] for name in config.upstreams}
    for route in config.routes:
        asked = given if given and globs.matcher(route.model)(given) else route.model
        for target in route.targets:
            if (model := target.model or asked) not in wanted[target.upstream]:
                wanted[target.upstream].append(model)
    return wanted


class Findings:
    """About one upstream."""

    def __init__(self, name: str, client: ProbeClient) -> None:
        self.name = name
        self.lines: list[str] = []
        self.to_add: dict[str, Any] = {}
        self.is_faulty = False
        self._client = client
        self._settings, self._host = self._client.settings, self._client.host
        self._unserved = set(self._host.speaks)  # for every model so far
        self._prefills: list[Prefill | None] = []  # one for each model that answered

    async def gather(self, models: list[str]) -> Findings:
        async with self._client.http:
            for wanted in models:
                if model := await self._pick(wanted) if globs.is_glob(wanted) else wanted:
                    await self._probe(model)
        if not models:
            self.lines.append(f"{self.name}: not probed, since no route uses it")
        if self._prefills and self._unserved:
            self.to_add["speaks"] = [each for each in self._host.speaks if each not in self._unserved]
        if len(set(self._prefills)) == 1 and not self._host.provider and self._prefills[0] != self._settings.prefill:
            self.to_add["prefill"] = self._prefills[0]
        return self

    def _say(self, topic: str, finding: str, *, fault: bool = False) -> None:
        self.lines.append(f"  {'FAIL' if fault else '':4}  {topic:10} {finding}")
        self.is_faulty |= fault

    async def _pick(self, pattern: str) -> str | None:
        """One of the models that it lists, a cheap one if its name tells."""
        listed = await self._client.models()
        if not isinstance(listed, Reply):
            fitting = [name for name in listed if globs.matcher(pattern)(name) and not _NOT_FOR_CHAT.search(name)]
            if fitting and self._host.provider != "azure":  # which lists models, and takes deployments
                return next(filter(_CHEAP.search, fitting), fitting[0])
        self.lines.append(f"{self.name}, model {pattern}")
        if not (isinstance(listed, Reply) and self._is_shut_out(listed)):
            self._say("model", "it lists none to try. Check base_url, or name one with --model", fault=True)
        return None

    async def _probe(self, model: str) -> None:
        self.lines.append(f"{self.name}, model {self._client.masker.text(model)}")
        replies: dict[str, Reply] = {}
        for spoken in self._host.speaks:
            replies[spoken] = reply = await self._client.ask(spoken, model)
            if len(replies) == 1 and self._is_shut_out(reply):
                return
        self._say("reachable", "yes")
        working = [dialect for dialect, reply in replies.items() if reply.verdict.answered]
        if not working:
            self._explain_failure(model, replies)
            return
        self._say("key", "accepted" if self._settings.credentials else "none needed")
        named = replies[working[0]].model
        self._say("model", f"it answers as {named}" if named and named != model else "known")
        for dialect, reply in replies.items():
            self._describe(dialect, reply)
        self._unserved &= {dialect for dialect, reply in replies.items() if reply.http_status in _NOT_SERVED}
        self._prefills.append(await self._find_prefill(model, working))

    def _is_shut_out(self, reply: Reply) -> bool:
        """Says so, if more requests would be of no use."""
        said = reply.verdict.message
        if reply.http_status is None:
            self._say("reachable", f"no: {said}", fault=True)
        elif reply.verdict.status == 401 or reply.http_status == 403:
            self._say("reachable", "yes")
            if self._settings.credentials:
                self._say("key", f"refused: {said}", fault=True)
            elif self._settings.forward_auth:
                self._say("key", "it takes each client's own, so nothing more can be probed")
            else:
                self._say("key", f"it wants one. Set api_key. It said: {said}", fault=True)
        else:
            return False
        return True

    def _explain_failure(self, model: str, replies: dict[str, Reply]) -> None:
        refusals = (reply.verdict.message for reply in replies.values() if reply.http_status in (400, 404))
        if _NOT_FOR_CHAT.search(model):
            self._say("model", "not probed: its name says that it is no chat model")
        elif about := next(filter(_ABOUT_THE_MODEL.search, refusals), None):
            self._say("model", f"refused: {about}", fault=True)
        elif all(reply.http_status in _NOT_SERVED for reply in replies.values()):
            self._say("base_url", "no API answers there. Most base URLs end in /v1", fault=True)
        else:
            for dialect, reply in replies.items():
                self._describe(dialect, reply)

    def _describe(self, dialect: str, reply: Reply) -> None:
        if reply.http_status in _NOT_SERVED:
            self._say(dialect, f"not served (HTTP {reply.http_status})", fault=bool(self._settings.speaks))
        elif not reply.verdict.answered:
            cause = reply.verdict.reason if reply.http_status in (None, 200) else f"HTTP {reply.http_status}"
            self._say(dialect, f"{cause}: {reply.verdict.message}", fault=True)
        elif reply.needs_trust_done:
            self._say(dialect, "ends with no finish reason, which reads as a cut without trust_done", fault=True)
            self.to_add["trust_done"] = True
        else:
            ending = "streams to a proper end" if reply.streamed else "answers with JSON, which the relay streams"
            usage = "reports usage" if reply.has_usage else "no usage, so tokens are estimated"
            self._say(dialect, f"{ending}; {usage}")
        if self._host.asks_for_usage and not self._client.asks_for_usage:
            self.to_add["include_usage"] = False

    async def _find_prefill(self, model: str, working: list[str]) -> Prefill | None:
        """A style is of use only if it works in every dialect that would be sent it."""
        in_use = {each: style for each in working if (style := self._host.prefill(each, model))}
        # Known hosts are not searched: their styles have conditions that one request does not show.
        styles = list(dict.fromkeys([*in_use.values(), *(() if self._host.provider else get_args(Prefill))]))
        for style in styles:
            is_in_use = style in in_use.values()
            sent_in = [each for each in (in_use if is_in_use else working) if style == "trailing" or each == "chat"]
            if sent_in and all([await self._goes_on(each, model, style) for each in sent_in]):
                self._say("prefill", f"{style} works")
                return style
            if sent_in and is_in_use:
                self._say("prefill", f"{style} is in use, but the model did not go on from it", fault=True)
        if not in_use:
            self._say("prefill", f"{'no style works' if styles else 'not used'}; the relay verifies each seam")
        return None

    async def _goes_on(self, dialect: str, model: str, style: Prefill) -> bool:
        reply = await self._client.ask(dialect, model, (style, _BEGINNING))
        try:
            return PrefilledSeam(_BEGINNING).feed(reply.text).startswith(_GOES_ON)
        except SeamMismatch:
            return False
