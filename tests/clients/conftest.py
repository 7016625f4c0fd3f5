import importlib.util
import shutil
import socket
from pathlib import Path

import pytest

from tests.conftest import require
from tests.kit.processes import QUICK, Relay

NODE_MODULES = Path(__file__).with_name("node_modules")


@pytest.fixture(scope="session")
def node():
    require(NODE_MODULES.is_dir(), "tests/clients/node_modules")
    return require(shutil.which("node"), "Node")


@pytest.fixture(scope="session")
def offline():
    others = {name for _, name in socket.if_nameindex()} - {"lo", "sit0", "tunl0"}  # the last two are never up
    require(not others, "a network with only loopback, which tests/clients/run makes,")


@pytest.fixture(scope="session")
def frameworks():
    names = ("agents", "langchain_openai", "pydantic_ai")
    require(all(map(importlib.util.find_spec, names)), "the `clients` dependency group")


@pytest.fixture(scope="package")
def relay(tmp_path_factory, faults):
    config = {"upstreams": {"faults": {"base_url": f"{faults.url}/v1"}}, "policy": {**QUICK, "idle_timeout": 30}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running
