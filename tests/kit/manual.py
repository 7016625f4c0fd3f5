"""Reads the manual's code blocks, and types them as a reader would, with every address swapped for one on loopback."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import yaml

from tests.kit.processes import Child, clean_environment, free_port

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
_PORTS = {"serve": 8787, "faults": 8788}


def blocks(page, language=None):
    found = FENCED.findall((ROOT / page).read_text())
    return [textwrap.dedent(text) for kind, text in found if language in (None, kind)]


def commands(block):
    """In a block that shows output too, only the lines behind a prompt."""
    lines = block.replace("\\\n", "").splitlines()
    return [line[2:] for line in lines if line.startswith("$ ")] or lines


class Terminal(contextlib.ExitStack):
    """Works in the current folder. `swaps` maps the manual's words, such as a provider's URL, to the test's."""

    def __init__(self, swaps, **environment):
        super().__init__()
        self.swaps, self.servers = dict(swaps), {}
        self._assignments = []
        self._environment = {
            "PATH": os.pathsep.join((str(Path(sys.executable).parent), environment.pop("PATH", os.environ["PATH"]))),
            "XDG_DATA_HOME": os.getcwd(),
            **environment,
        }

    def save(self, block, **more):
        """As relay.yaml. The Host header lets the relay still know a provider whose address is swapped."""
        settings = yaml.safe_load(block) | more
        for upstream in settings["upstreams"].values():
            upstream["headers"] = {"host": upstream["base_url"].split("/")[2]}
        Path("relay.yaml").write_text(self._swapped(yaml.safe_dump(settings, sort_keys=False)))

    def type(self, block):
        """Returns what each command printed. A server is left running."""
        return [self._type(line) for line in commands(block)]

    def run(self, command):
        script = "\n".join((*self._assignments, self._swapped(command)))
        environment = clean_environment(**self._environment)
        done = subprocess.run(
            ["bash", "-ec", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
            env=environment,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _type(self, line):
        line = line.removeprefix("uv run --no-dev ")
        if re.match(r"(export )?\w+=", line):
            return self._assignments.append(self._swapped(line))
        if not re.match("relay (serve|faults)", line):
            return self.run(line)
        _, *arguments = shlex.split(self._swapped(line).removesuffix("&"), comments=True)
        name = arguments[0]
        assert name == "faults" or {"--upstream", "--config"} & {*arguments}, "its default is a real provider"
        self.servers[name] = self.enter_context(Child(arguments, os.getcwd(), free_port(), **self._environment))
        self.swaps[f"http://127.0.0.1:{_PORTS[name]}"] = self.servers[name].url
        return None

    def _swapped(self, text):
        for theirs, ours in self.swaps.items():
            text = text.replace(theirs, ours)
        servers = tuple(re.findall(r"http://127\.0\.0\.1:\d+", " ".join(self.swaps.values())))
        for url in re.findall(r"https?://\S+", text):
            assert url.startswith(servers), f"{url} is not a server of this test"
        return text
