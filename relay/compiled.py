"""The modules on a request's path, which an install compiles with mypyc if it can. `deploy/compile.py` builds them.

A build lies in a folder named after the sources that it was made from. So after any edit, the sources run instead.
"""

import hashlib
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

PACKAGE = Path(__file__).parent
BUILDS = PACKAGE / "_builds"
IS_WANTED = os.environ.get("RELAY_COMPILED") != "0"
_SUFFIX = EXTENSION_SUFFIXES[0]  # it names the interpreter and the platform

# Python cannot subclass a compiled class, so list the subclasses' modules too. docs/development.md has the other rules.
SOURCES = {
    "accounting": "bill prices record totals",
    "core": "calls errors flow health held masking reasons sender source tracker verdict",
    "dialects": "usage chat/decoder chat/encoder messages/decoder messages/encoder responses/decoder responses/encoder",
    "exchange": "attempt client copying_attempt driver picker socket_attempt socket_driver tracked_attempt turn"
    " turn_driver",
    "gateway": "access counters quotas request_log reserving side_doors timers",
    "ledger": "sums",
    "model": "answer decoder encoder history request usage",
    "server": "shared_counters",
    "telemetry": "metrics",
    "translation": "answers chat messages reading responses tidying writing",
    "transports": "handling http_client passthrough socket_client tracked",
    "upstream": "connection headers health provider",
    "wire": "jsonx raw_body sse",
}


def folder() -> Path:
    digest = hashlib.sha256(_SUFFIX.encode())
    for source in sorted(PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return BUILDS / digest.hexdigest()[:16]


class _Finder:
    def __init__(self, build: Path) -> None:
        files = build.rglob(f"*{_SUFFIX}")
        self._files = {".".join(file.relative_to(build).parts).removesuffix(_SUFFIX): file for file in files}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


def is_in_use() -> bool:
    return "_relay__mypyc" in sys.modules


def prefer() -> None:
    if IS_WANTED and BUILDS.exists():
        sys.meta_path.insert(0, _Finder(folder()))
