"""Keys: making them, replacing them and taking them away."""

import hashlib
import re
import signal

import psutil
import yaml

from relay.config import Config
from relay.gateway.access import Access
from tests.kit.processes import Relay, cli, eventually
from tests.kit.provider import http_error
from tests.kit.sockets import open_socket, turn
from tests.kit.streams import ask, frames


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def hashed(key):
    return f"sha256:{hashlib.sha256(key.encode()).hexdigest()}"


def reload(relay, config):
    """Whether it was applied."""

    def counts():
        return [len(relay.log(event)) for event in ("config_reloaded", "config_refused")]

    before = counts()
    relay.write_config(config)
    relay.process.send_signal(signal.SIGHUP)
    eventually(lambda: counts() != before)
    return counts()[0] > before[0]


def test_a_key_from_relay_key_works_and_its_hash_does_not(tmp_path, provider):
    printed = cli("key", "no").stdout  # YAML would read this name as false
    key, lines = re.search(r"sk-\S+", printed)[0], yaml.safe_load(printed)
    assert lines == {"clients": {"no": {"keys": [hashed(key)]}}}
    lines["clients"]["plain"] = {"keys": [hashed("a-key-of-no-known-shape")]}
    script = provider.script(frames("chat"), http_error(400, message="got a-key-of-no-known-shape"))
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}, **lines}) as relay:
        assert relay.row(ask(relay, "chat", script, bearer(key)))["client"] == "no"
        assert ask(relay, "chat", script, bearer(hashed(key))).status_code == 401
        echoed = ask(relay, "chat", script, bearer("a-key-of-no-known-shape"))
        assert echoed.json()["error"]["message"] == "got [REDACTED]"
    assert cli("key", "two\nlines").returncode == 2


def test_a_reload_never_widens_access_and_a_removed_key_stops_at_once(tmp_path, provider):
    base, script = {"upstreams": {"a": provider.upstream()}}, provider.script(frames("responses"))
    admin = {"admin_key": hashed("admin")}

    def working():
        keys = [key for key in ("old", "new", "none") if ask(relay, "responses", script, bearer(key)).is_success]
        pages = [key for key in ("admin", "none") if relay.http.get("/relay/upstreams", headers=bearer(key)).is_success]
        return keys + pages

    with (
        Relay(tmp_path, {**base, **admin, "clients": {"app": {"keys": ["old", "new"]}}}) as relay,
        open_socket(relay, {**script.headers, **bearer("old")}) as socket,
    ):
        assert working() == ["old", "new", "admin"]
        assert not reload(relay, {**base, "clients": {"app": "new"}})
        assert working() == ["new"]
        assert turn(socket)[-1]["status"] == 401
        assert not reload(relay, {**base, **admin})
        assert not reload(relay, base)
        assert working() == []
        assert reload(relay, {**base, **admin, "clients": {"app": "new"}})
        assert working() == ["new", "admin"]


def test_a_worker_started_after_a_refused_reload_does_not_bring_a_key_back(tmp_path, provider):
    base = {"upstreams": {"a": provider.upstream()}}
    with Relay(tmp_path, {**base, "clients": {"app": "old"}}, "--workers", 2) as relay:
        eventually(lambda: relay.log("listening"))
        assert not reload(relay, base)
        for worker in psutil.Process(relay.process.pid).children():
            worker.kill()
        assert ask(relay, "chat", provider.script(frames("chat")), bearer("old")).status_code == 401


def test_the_relays_own_keys_are_known_however_they_are_written():
    clients = {"a": "plain", "b": {"keys": ["second", hashed("third")]}}
    settings = Config(upstreams={"a": {"base_url": "http://h/v1"}}, clients=clients, admin_key=hashed("admin"))
    keys = [b"plain", b"second", b"third", b"admin", b"a provider's", b""]
    assert [*map(Access(settings, "127.0.0.1").is_relay_key, keys)] == [True] * 4 + [False] * 2
