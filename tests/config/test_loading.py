"""A file as users save it works, or the message names the file, the key and what to write."""

from pathlib import Path

import pytest

from relay import config
from tests.kit.processes import Child, cli

EXAMPLE = Path(__file__).parents[2] / "config.example.yaml"
SECRET = "Zq7wLm2Xc9Vb4Nn8Kj5H"
BASE = "upstreams:\n  a:\n    base_url: http://127.0.0.1:1/v1\n"


def test_the_example_loads_and_shows_the_real_defaults(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    example = config.load(EXAMPLE)
    assert example.upstreams["main"].api_key == SECRET
    assert example.policy.model_dump(exclude_unset=True) == config.Policy().model_dump()
    assert example.limits.model_dump(exclude_unset=True) == config.Limits().model_dump()


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + BASE.replace("\n", "\r\n").encode(),
        BASE.encode("utf-16"),
        BASE + "    api_key:\n    headers:\nroutes:\npolicy:\n  retry_budget:\nclients:\nadmin_key:\nledger:\n",
        BASE.replace("/v1", "/v1/"),
    ],
)
def test_a_file_as_users_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved).model_dump() == load(BASE).model_dump()


def test_values_stay_as_written(load, monkeypatch):
    monkeypatch.setenv("KEY", "a:{b}#c\r")
    loaded = load(BASE + "    api_key: 0123\n    headers: {X-A: 1.10, X-B: '$${B}'}\nclients:\n  no: ${KEY}\n")
    assert (loaded.upstreams["a"].api_key, loaded.clients["no"].keys) == ("0123", ["a:{b}#c"])
    assert loaded.upstreams["a"].headers == {"x-a": "1.10", "x-b": "${B}"}
    policy = load(BASE + "policy:\n  retry_budget: null\n  cooldown: ${UNSET:-7}\n").policy
    assert (policy.retry_budget, policy.cooldown) == (None, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "write a mapping that starts with upstreams"),
        (BASE + "policy: {idle_timout: 1}", "policy.idle_timout: unknown key. Did you mean idle_timeout?"),
        (BASE + "policy: {idle_timeout: 5m}", "policy.idle_timeout: must be a valid number"),
        (BASE + "policy: {idle_timeout: true}", "policy.idle_timeout: must be a valid number"),
        (BASE + "policy: {delivery: all}", "policy.delivery: must be 'live' or 'whole'"),
        (BASE + "    api_key: ${NOT_SET}", "upstreams.a.api_key: the environment variable NOT_SET is not set"),
        (BASE + f"    api_key: Bearer {SECRET}", "upstreams.a.api_key: write the key alone"),
        (BASE + f'    api_key: "{SECRET}', "line 4: not valid YAML"),
        (BASE + f"    api_key: *{SECRET}", "line 4: not valid YAML"),
        (BASE + f"    headers: {{x-key:{SECRET}}}", "upstreams.a.headers.x-key:..."),
        (BASE + "\tapi_key: x", "Indent with spaces"),
        (BASE + "    base_url: http://b", "line 4: base_url is given twice"),
        (BASE + "clients:\n  app:\n", "clients.app: write its key"),
        (BASE + "clients: {app: ${KEY}}", 'put "${VAR}" in quotes'),
        (BASE + "routes: [{model: m, targets: [{upstream: b}]}]", "routes[0].targets[0].upstream: write one of a"),
        (BASE + "routes: [{model: m, targets: [{upstream: a, weight: 2}]}]", "add strategy: weighted"),
        (BASE + f"ledger: mysql://me:{SECRET}@host/db", "ledger: write sqlite:///"),
        (BASE.replace("//", f"//me:{SECRET}@"), "take the user and password out"),
        (BASE.replace("http://", ""), "upstreams.a.base_url: write a URL"),
        (BASE + "x: &x [*x]", "nested too deeply"),
        (BASE.encode() + b"# caf\xe9\n", "Save the file as UTF-8"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(load, text, message):
    with pytest.raises(config.ConfigError) as error:
        load(text)
    assert "relay.yaml: " in str(error.value) and message in str(error.value) and SECRET not in str(error.value)


def test_check_validates_without_serving():
    shown = cli("check", "--show", EXAMPLE, OPENAI_API_KEY=SECRET)
    assert shown.returncode == 0 and "local-model" in shown.stdout and SECRET not in shown.stdout
    for arguments in (("check", EXAMPLE), ("serve", "--config", EXAMPLE), ("serve", "--upstream", "nowhere")):
        refused = cli(*arguments, OPENAI_API_KEY="")
        assert refused.returncode == 2 and refused.stderr.startswith("relay: ") and "Traceback" not in refused.stderr


def test_upstream_alone_forwards_the_clients_key_and_keeps_rows_in_the_data_folder(tmp_path, provider):
    script = provider.script([])
    arguments = ["serve", "--upstream", f"{provider.url}/a/v1"]
    with Child(arguments, tmp_path, XDG_DATA_HOME=str(tmp_path), OPENAI_BASE_URL="http://127.0.0.1:1") as relay:
        relay.http.get("/v1/models", headers={**script.headers, "authorization": "Bearer mine"})
        taken = cli(*arguments, "--port", relay.port, XDG_DATA_HOME=str(tmp_path))
    assert script.asked[0].headers["authorization"] == "Bearer mine"
    assert (tmp_path / "relay" / "ledger.db").stat().st_mode & 0o777 == 0o600
    assert taken.returncode == 2 and "Choose another --host or --port" in taken.stderr
