"""The files under deploy/, checked by the programs that read them wherever those run without a container engine."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from itertools import chain
from pathlib import Path

import httpx
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from relay import config
from relay.gateway.access import Access
from tests.conftest import require
from tests.kit import streams
from tests.kit.processes import Child, Relay, clean_environment, eventually, free_port

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
TRAFFIC = [sys.executable, DEPLOY / "demo/traffic.py"]
PASSWORDS = {"RELAY_ADMIN_KEY": "key-for-the-admin", "GRAFANA_ADMIN_PASSWORD": "password-for-grafana"}
TEAM_KEY = "key-of-the-team"
SECONDS_TO_EXIT = 6  # after the drain, to close connections and write the last rows

RULES = yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())["groups"][0]["rules"]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}
DASHBOARD = json.loads((DEPLOY / "grafana/relay.json").read_text())
QUERIES = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for panel in DASHBOARD["panels"]
    if panel["type"] != "row"
}


def program(name):
    return require(shutil.which(name), name)


def run(*command, **options):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=60, **options)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def load_as_in_the_image(file, environment, monkeypatch):
    """With no other variables, and checked for a non-loopback address."""
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment)
        settings = config.load(file)
    Access(settings, "0.0.0.0")
    assert settings.admin_key, "/relay would be closed"
    return settings


def test_the_pins_cover_the_project_and_its_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = {}
    for line in (DEPLOY / "requirements.txt").read_text().splitlines():
        pin = re.fullmatch(r"([\w.-]+)==([\w.]+)( ; [^/]+)?", line)
        assert pin, f"not an exact version: {line}"
        pins[pin[1]] = pin[2]
    for needed in map(Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())):
        pinned = pins.get(canonicalize_name(needed.name))
        assert pinned and pinned in needed.specifier, f"{needed}: regenerate the pins, as in docs/deployment.md"


@pytest.mark.parametrize(
    "arguments", ["check config prometheus.yaml", "check rules rules.yaml", "test rules rules.test.yaml"]
)
def test_promtool_passes(arguments):
    assert "SUCCESS" in succeed(program("promtool"), *arguments.split(), cwd=DEPLOY / "prometheus")


def test_every_alert_is_tested_firing_and_silent():
    groups = yaml.safe_load((DEPLOY / "prometheus/rules.test.yaml").read_text())["tests"]
    cases = {(case["alertname"], "exp_alerts" in case) for group in groups for case in group["alert_rule_test"]}
    assert cases == {(alert, fires) for alert in ALERTS for fires in (True, False)}


def compose_config(*options, passwords=PASSWORDS):
    """A developer's own variables and deploy/.env are left out."""
    command = [program("docker-compose"), "--env-file", os.devnull, "-f", DEPLOY / "compose.yaml", *options]
    return run(*command, "config", "--format", "json", env={"PATH": os.environ["PATH"], **passwords})


def compose_services(*options):
    result = compose_config(*options)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.fixture(scope="module")
def services():
    return compose_services("--profile", "demo")


def test_the_demo_runs_only_under_its_profile(services):
    assert set(compose_services()) == {"relay", "prometheus", "grafana"}
    assert set(services) == {"relay", "prometheus", "grafana", "demo-faults", "demo-relay", "demo-traffic"}


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(missing):
    result = compose_config(passwords={**PASSWORDS, missing: ""})
    assert result.returncode != 0
    assert missing in result.stderr


def test_published_ports_bind_to_loopback(services):
    assert {port.get("host_ip") for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_mounted_files_exist(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    files = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    assert files
    assert [file for file in files if not file.is_file()] == []


@pytest.mark.parametrize("name", ["relay", "demo-relay"])
def test_compose_configs_load_and_have_time_to_drain(services, name, monkeypatch):
    service = services[name]
    sources = {mount["target"]: mount["source"] for mount in service["volumes"]}
    settings = load_as_in_the_image(Path(sources[service["command"][-1]]), service["environment"], monkeypatch)
    minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", service["stop_grace_period"]).groups("0")
    assert 60 * int(minutes) + int(seconds) > settings.drain_timeout + SECONDS_TO_EXIT


def test_the_kubernetes_config_loads_from_secrets_and_has_time_to_drain(tmp_path, monkeypatch):
    objects = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    secret = {
        "openai-api-key": "key-for-the-provider",
        "client-key": "key-for-the-client",
        "admin-key": "key-for-the-admin",
        "ledger-url": "postgresql://relay:password@127.0.0.1/relay",
    }
    environment = {each["name"]: secret[each["valueFrom"]["secretKeyRef"]["key"]] for each in container["env"]}
    file = tmp_path / Path(container["args"][-1]).name
    file.write_text(objects["ConfigMap"]["data"][file.name])
    settings = load_as_in_the_image(file, environment, monkeypatch)
    assert settings.ledger == secret["ledger-url"]
    assert "Secret" not in objects
    pre_stop = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert pod["terminationGracePeriodSeconds"] > pre_stop + settings.drain_timeout + SECONDS_TO_EXIT


def test_kubernetes_adds_pods_before_a_worker_s_core_is_full():
    objects = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    scaler, deployment = objects["HorizontalPodAutoscaler"]["spec"], objects["Deployment"]
    assert scaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert "replicas" not in deployment["spec"]  # each `kubectl apply` would undo the scaling
    (metric,) = (each["resource"] for each in scaler["metrics"])
    assert metric["name"] == "cpu" and int(metric["target"]["averageValue"].removesuffix("m")) <= 700


class Prometheus:
    """Runs deploy's configuration and rules, pointed at these relays and sped up."""

    def __init__(self, folder, *relays):
        self._relays = relays
        settings = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
        settings["global"] = dict.fromkeys(settings["global"], "500ms")
        settings["scrape_configs"] = settings["scrape_configs"][:1]
        settings["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{each.port}" for each in relays]}]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(settings))
        shutil.copy(DEPLOY / "prometheus/rules.yaml", folder)
        address = f"127.0.0.1:{free_port()}"
        options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        self._log_file = folder / "prometheus.log"
        with self._log_file.open("wb") as log:
            self._process = subprocess.Popen([program("prometheus"), *options], cwd=folder, stderr=log)
        self._http = httpx.Client(base_url=f"http://{address}", timeout=30, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def has_scraped(self):
        assert self._process.poll() is None, self._log_file.read_text()
        try:
            return self._http.get("/-/ready").is_success and self.values("up") == [1] * len(self._relays)
        except httpx.ConnectError:
            return False

    def get(self, path, **parameters):
        response = self._http.get(f"/api/v1/{path}", params=parameters)
        assert response.is_success, response.text
        return response.json()["data"]

    def values(self, query):
        """Fills in the dashboard's variables as Grafana does when All is chosen."""
        chosen = {f"${each['name']}": each.get("allValue") for each in DASHBOARD["templating"]["list"]}
        variables = {**chosen, "$__rate_interval": "10m", "$__range": "10m"}
        query = re.sub(r"\$\w+", lambda found: variables[found[0]], query)
        values = [float(series["value"][1]) for series in self.get("query", query=query)["result"]]
        return [value for value in values if math.isfinite(value)]


@pytest.fixture(scope="module")
def demo_relay(tmp_path_factory, faults):
    folder = tmp_path_factory.mktemp("demo")
    environment = {**PASSWORDS, "RELAY_UPSTREAM": f"{faults.url}/v1", "XDG_DATA_HOME": str(folder)}
    with Child(["serve", "--config", DEPLOY / "demo/relay.yaml"], folder, **environment) as relay:
        yield relay


@pytest.fixture(scope="module")
def team_relay(tmp_path_factory, faults):
    """It has what the demo lacks: a budget, and a target that hangs before one that speaks another dialect."""
    upstreams = {name: {"base_url": f"{faults.url}/v1", "speaks": ["chat"]} for name in ("flaky", "steady")}
    targets = [{"upstream": "flaky", "model": "healthy:delay=1"}, {"upstream": "steady", "model": "healthy"}]
    settings = {
        "upstreams": upstreams,
        "routes": [{"model": "m", "targets": targets}],
        "policy": {"hedge_after": 0.1, "cooldown": 0, "retry_budget": None},
        "prices": {"*": {"input": 1, "output": 1}},
        "clients": {"bot": {"keys": [TEAM_KEY], "budget": {"usd": 1, "per": "day"}}},
    }
    with Relay(tmp_path_factory.mktemp("team"), settings) as relay:
        yield relay


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, demo_relay, team_relay):
    """It has scraped the demo relay before, during and after the demo's traffic."""
    with Prometheus(tmp_path_factory.mktemp("prometheus"), demo_relay, team_relay) as running:
        eventually(running.has_scraped, 60)
        sent, key = 0, {"x-api-key": TEAM_KEY}
        for sent in (1, 2):  # a rate needs two scrapes of a series that is new
            team_relay.http.post(streams.path("messages"), json=streams.request("messages"), headers=key)
            eventually(lambda sent=sent: running.values("sum(relay_requests_total)") == [sent])
        for seed in range(10):  # the faults fall by chance, and the relay may save every request of one round
            options = ("--seconds=5", "--rate=50", f"--seed={seed}")
            printed = succeed(*TRAFFIC, f"{demo_relay.url}/v1", *options, env=clean_environment())
            sent += sum(int(line.split()[0]) for line in printed.splitlines())
            eventually(lambda sent=sent: running.values("sum(relay_requests_total)") == [sent])
            if running.values('sum(relay_requests_total{outcome="truncated"}) * sum(relay_withheld_calls_total) > 0'):
                break
        ended = time.time()
        eventually(lambda: running.values(f"timestamp({RULES[0]['record']}) > {ended}"))
        yield running


def test_every_dashboard_query_returns_data(prometheus):
    empty = [(title, query) for title in QUERIES for query in QUERIES[title] if not prometheus.values(query)]
    assert empty == []


def test_the_dashboard_shows_the_faults_and_what_the_relay_saved(prometheus):
    shown = {title: sum(prometheus.values(queries[0])) for title, queries in QUERIES.items()}
    may_be_zero = {"Open requests", "Cooling targets", "Ledger", "Clients get errors"}
    assert {title for title in shown if shown[title] <= 0} <= may_be_zero
    assert shown["Clients see"] < shown["Upstreams truncate"] < 1
    assert shown["Upstreams truncate, by reason"] == pytest.approx(shown["Upstreams truncate"], rel=0.05)
    assert shown["Clients see, by reason"] == pytest.approx(shown["Clients see"], rel=0.05)
    assert shown["Wasted cost"] < shown["Cost"]


def test_the_dashboard_variables_have_choices(prometheus):
    choices = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            choices[variable["name"]] = prometheus.get(
                f"label/{label}/values", **{"match[]": series.replace("$job", ".+")}
            )
    assert choices == {"job": ["relay"], "upstream": ["flaky", "steady"]}


def test_the_rules_read_real_series_and_notice_the_flaky_upstream(prometheus):
    names = {name for rule in RULES for name in re.findall(r"[\w:]*relay_[\w:]+(?![\w\"])", rule["expr"])}
    assert names and [name for name in names if not prometheus.values(name)] == []
    (group,) = prometheus.get("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    raised = [alert["labels"] for alert in prometheus.get("alerts")["alerts"]]
    assert ("RelayUpstreamTruncating", "flaky") in [(labels["alertname"], labels.get("upstream")) for labels in raised]


def test_every_metric_and_rule_is_documented(demo_relay):
    metrics = set(re.findall(r"^# TYPE (relay_\w+)", demo_relay.http.get("/metrics").text, re.M))
    rules = {rule.get("alert") or rule["record"] for rule in RULES}
    documented = set(re.findall(r"^\| `([\w:]+)` \|", (ROOT / "docs/metrics.md").read_text(), re.M))
    assert {name for name in documented if "relay" in name.lower()} == metrics | rules


def test_the_traffic_script_fails_when_nothing_is_answered(faults):
    result = run(*TRAFFIC, f"{faults.url}/v1", "--seconds=0.1", env=clean_environment())
    assert result.returncode == 1
    assert "HTTP 404" in result.stdout
    assert "No request was answered" in result.stderr
