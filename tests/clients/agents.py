"""Runs a coding agent once, set up with the very text that the manual gives, and plays the model for it."""

import contextlib
import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.kit.provider import json_reply
from tests.kit.streams import DIALECTS, TEXT, stream_of, whole

HERE = Path(__file__).parent
PROGRAMS = HERE / "node_modules/.bin"
KEY = "agent-key-0123456789"
ANNOUNCEMENT = "Let me add that to the notes."
SPEAKS = {"codex": "responses", "codex-websocket": "responses", "claude": "messages", "opencode": "chat"}
_TASK = "Note it."


@dataclass
class Run:
    status: int
    output: str
    notes: str | None  # the file that the model's command appends to, so that a second run would show


def _set_up(url, *files):
    return "".join((HERE / file).read_text() for file in files).replace("http://127.0.0.1:8787", url)


def _codex(url, home, websocket, own_retries):
    settings = _set_up(url, "codex-offline.toml", "setup/codex.toml")
    settings = settings.replace("websockets = true", f"websockets = {json.dumps(websocket)}")
    settings += "" if own_retries else "request_max_retries = 0\nstream_max_retries = 0\n"
    (home / "config.toml").write_text(settings)
    command = [PROGRAMS / "codex", "exec", "--strict-config", "--skip-git-repo-check", "--json", _TASK]
    return command, {"CODEX_HOME": str(home)}


def _claude(url):
    command = [PROGRAMS / "claude", "-p", _TASK, "--model", "claude-sonnet-4-5", "--allowedTools", "Bash"]
    shell = ["sh", "-c", _set_up(url, "setup/claude-code.sh") + 'exec "$@"', "sh"]
    return [*shell, *command], {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def _opencode(url, work):
    (work / "opencode.json").write_text(_set_up(url, "setup/opencode.json"))
    unattended = json.dumps({"permission": "allow", "autoupdate": False})
    environment = {"OPENCODE_CONFIG_CONTENT": unattended, "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    return [PROGRAMS / "opencode", "run", _TASK], environment


def run(agent, url, folder, *, own_retries=True):
    home, work = folder / "home", folder / "work"
    home.mkdir()
    work.mkdir()
    if agent.startswith("codex"):
        command, environment = _codex(url, home, agent == "codex-websocket", own_retries)
    else:
        command, environment = _claude(url) if agent == "claude" else _opencode(url, work)
    environment |= {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), "RELAY_KEY": KEY}
    printed, notes = folder / "output", work / "notes.txt"
    with printed.open("wb") as file:
        child = subprocess.Popen(
            command, cwd=work, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0
        )
    try:
        child.wait(150)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # its helpers too
    return Run(child.returncode, printed.read_text(), notes.read_text() if notes.exists() else None)


@dataclass
class Turn:
    """What the model could say to one request, in that request's dialect."""

    dialect: str
    shell: str
    streams: bool

    def say(self, text=TEXT, **more):
        document = whole(self.dialect, text, **more)
        return stream_of(self.dialect, document) if self.streams else json_reply(document)

    def call(self, line, text="", spoil=str, **more):
        command = f"echo {line} >> notes.txt"
        arguments = {"cmd": command} if "exec" in self.shell else {"command": command, "description": "Note it"}
        return self.say(text, calls=[(self.shell, spoil(json.dumps(arguments)))], **more)


class Model:
    """Plays one step, a function of a Turn, for each request that offers a shell. The last step repeats."""

    def __init__(self, *steps):
        self._steps, self.asked = steps, []

    def __call__(self, asked):
        dialect = next((name for name, path in DIALECTS.items() if asked.path.partition("?")[0].endswith(path)), None)
        if dialect is None:
            return json_reply({}, 404)
        names = [tool.get("function", tool).get("name", "") for tool in asked.json.get("tools", ())]
        shell = next((name for name in names if name.lower() in ("bash", "exec_command")), "")
        turn = Turn(dialect, shell, asked.json.get("stream") or asked.method == "WEBSOCKET")
        if asked.json.get("generate") is False:
            return turn.say("")
        if not shell:
            return turn.say("A title")
        self.asked.append(asked)
        return self._steps[min(len(self.asked), len(self._steps)) - 1](turn)
