import contextlib
import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.kit import postgres as postgresql
from tests.kit import processes
from tests.kit.processes import QUICK, Relay
from tests.kit.provider import Provider

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("tests.kit.reading")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
WAITING = {"cli", "deploy", "docs", "exchange", "faults", "gateway", "ledger", "server", "transports", "web"}


def pytest_sessionstart():
    gc.disable()  # importing the SDKs makes a million objects that are never garbage


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The folders whose tests start processes and wait go first, so that no worker is left with a long file."""
    items.sort(key=lambda item: item.path.parent.name not in WAITING)
    for item in items:
        if {"browser", "prometheus"} & {*item.fixturenames}:
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


def require(program, name):
    """A missing program skips a test on a developer's machine, and fails it in CI."""
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing")
    return program


@pytest.fixture(scope="session")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def start_shared(tmp_path_factory):
    """Starts a relay that lives until the file's last test."""
    with contextlib.ExitStack() as stack:
        yield lambda config: stack.enter_context(Relay(tmp_path_factory.mktemp("relay"), config))


@pytest.fixture(scope="session")
def relay_to_provider(tmp_path_factory, provider):
    """For any test that needs no settings of its own. Its upstreams are `a`, then `b`."""
    config = {"upstreams": {name: provider.upstream(name) for name in "ab"}, "policy": {**QUICK, "idle_timeout": 20}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    with processes.faults(tmp_path_factory.mktemp("faults")) as running:
        yield running


@pytest.fixture(scope="session")
def relay_to_faults(tmp_path_factory, faults):
    config = {"upstreams": {"faults": {"base_url": f"{faults.url}/v1"}}, "policy": {**QUICK, "idle_timeout": 0.7}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    require(postgresql.find_programs(), "PostgreSQL")
    with postgresql.Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").new_database()
