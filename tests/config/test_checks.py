"""What is well formed and cannot work is refused, and what only resembles it is not."""

import fnmatch
import hashlib
import itertools

import pytest

from relay import config
from relay.config import globs
from tests.config.test_loading import BASE, SECRET
from tests.kit.processes import cli

DIGEST = hashlib.sha256(SECRET.encode()).hexdigest()


def at(url):
    return f"upstreams: {{a: {{base_url: '{url}'}}}}"


def routes(*models):
    return BASE + "routes:\n" + "".join(f"- {{model: '{model}', targets: [{{upstream: a}}]}}\n" for model in models)


def client(settings):
    return BASE + f"clients:\n  app: {{keys: [{SECRET}], {settings}}}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (at("http://h/v1/chat/completions/"), "upstreams.a.base_url: take /chat/completions off"),
        (at("http://h/v1/responses"), "take /responses off"),
        (at("https://api.anthropic.com/v1/messages"), "take /messages off"),
        (at("http://h/v1/models"), "take /models off"),
        (at("http://h/v1/v1"), "take /v1 off"),
        (at("https://a.services.ai.azure.com/models/chat/completions?api-version=1"), "take /chat/completions off"),
        (at("https://api.anthropic.com/"), "add /v1"),
        (at("http://$LLM_HOST:80/v1"), "upstreams.a.base_url: write a variable as ${NAME}"),
        *(
            (BASE + f"    api_key: '{key}'", "upstreams.a.api_key: write a variable")
            for key in ("$KEY", "$my_key", "$(KEY)", "%MY_KEY%", "$env:KEY", "{{ key }}", "os.environ/KEY")
        ),
        (BASE + "    headers: {Authorization: Bearer $TOKEN}", "headers.Authorization: write a variable"),
        (BASE + "admin_key: $ADMIN", "admin_key: write a variable"),
        (BASE + "clients: {app: {keys: [$OLD]}}", "clients.app.keys[0]: write a variable"),
        (BASE + "ledger: postgresql://relay:$PASSWORD@db/relay", "ledger: write a variable"),
        (BASE + "    headers: {X-A: a, x-a: b}", "given twice"),
        (BASE + "    speaks: [chat]\n    websocket: true", "upstreams.a.websocket: only Responses"),
        (BASE + "    speaks: chat", "upstreams.a.speaks: write a list"),
        (routes("gpt-*", "m", "gpt-4o"), "routes[2]: it is never used, since routes[0]"),
        (routes("m", "m"), "routes[1]: it is never used"),
        (routes("*", "gpt-*"), "routes[1]: it is never used"),
        (routes("\u201cgpt-*\u201d"), "routes[0].model: write the model's name with no curly quotes"),
        (BASE + "routes: [{model: 'm*', targets: [{upstream: a, model: 'm*'}]}]", "targets[0].model: write the one"),
        (BASE + "prices: {'*': {input: 1, output: 1}, 'm*': {input: 2, output: 2}}", "prices: m* is never used"),
        (BASE + "captures: false", "captures: write a folder's path"),
        *(
            (BASE + f"policy: {{hedge_after: {bad}}}", "policy.hedge_after: write auto, a number of seconds above 0")
            for bad in ("off", "0", "5s", "[1]")
        ),
        (client("budget: {usd: 1, per: month}") + "retention_days: 30", "retention_days: write 31 or more"),
        (client("max_opne: 1"), "clients.app.max_opne: unknown key. Did you mean max_open?"),
        (client("budget: {usd: 1, per: day, period: 1}"), "clients.app.budget.period: unknown key. Did you mean per?"),
        (client("budget: {usd: 1}"), "clients.app.budget.per: missing"),
        (client("budget: {usd: 1, per: week}"), "clients.app.budget.per: must be 'day' or 'month'"),
        (client("budget: 50"), "clients.app.budget: write a mapping"),
        *(
            (client(f"budget: {{per: day, usd: {bad}}}"), "clients.app.budget.usd: ")
            for bad in ("0", "-1", "$50", "nan", "inf", "'1,000'", "")
        ),
        (client("requests_per_minute: 0"), "clients.app.requests_per_minute: must be greater"),
        (client("max_open: 1.5"), "clients.app.max_open: must be a valid integer"),
        (client("models: []"), "clients.app.models: it is empty"),
        (BASE + "clients: {app: {keys: []}}", "clients.app.keys: it is empty"),
        (BASE + f"clients: {{app: [{SECRET}]}}", "clients.app: write its key, or a mapping"),
        (BASE + f"clients: {{app: {{keys: [{SECRET}, {SECRET}]}}}}", "clients.app: one key is given twice"),
        (client("") + f"  twin: sha256:{DIGEST.upper()}", "clients.twin: app has the same key"),
        (BASE + f"clients: {{app: 'sha256:{DIGEST[1:]}'}}", "clients.app: write 64 hexadecimal digits"),
        (BASE + f"admin_key: sha256:{hashlib.sha256().hexdigest()}", "admin_key: this is the SHA-256 of an empty key"),
    ],
)
def test_it_is_refused_by_name(load, text, message):
    with pytest.raises(config.ConfigError) as error:
        load(text)
    assert message in str(error.value) and SECRET not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        at("http://h"),
        at("http://h/chat/v1"),
        at("https://a.services.ai.azure.com/models"),
        at("https://a.openai.azure.com/openai/deployments/embeddings"),
        at("https://a.openai.azure.com/openai/deployments/prod/chat/completions?api-version=2024-10-21"),
        BASE + "    api_key: k3y$WITH_A_DOLLAR\n    headers: {x-a: 'costs $5', x-b: $ecret9, x-c: '${LITERAL}'}",
        BASE + "ledger: postgresql://relay:%C3%A9@db/relay",
        routes("gpt-4o", "gpt-?", "gpt-*", "*-mini", "m[1m]", "m1", "*"),
        BASE + "prices: {'*': {input: 1, output: 1}, m: {input: 2, output: 2}}",
        client("budget: {usd: 0.5, per: day}, models: , max_open: null") + "retention_days: 1",
    ],
)
def test_a_sound_file_passes(load, monkeypatch, text):
    monkeypatch.setenv("LITERAL", "$NOT_A_VARIABLE")
    assert load(text).upstreams["a"]


def test_a_route_is_called_hidden_only_if_no_name_can_reach_it():
    def words(letters, longest):
        return ["".join(each) for n in range(1, longest + 1) for each in itertools.product(letters, repeat=n)]

    names = ["", *words("abc", 5)]
    matched = {pattern: set(fnmatch.filter(names, pattern)) for pattern in words("ab*?", 3)}
    for earlier, later in itertools.product(matched, repeat=2):
        if any(globs.hidden([earlier, later])):
            assert matched[later] <= matched[earlier], (earlier, later)
        elif "?" not in earlier:
            assert not matched[later] <= matched[earlier], (earlier, later)


def test_speaks_on_the_command_line():
    assert config.for_upstream("http://h/v1", ["chat, messages", "responses"]).upstreams["main"].speaks == [
        *("chat", "messages", "responses")
    ]
    with pytest.raises(config.ConfigError, match=r"^--speaks: must be 'chat'"):
        config.for_upstream("http://h/v1", ["gemini"])
    alone = cli("serve", "--speaks", "chat")
    assert alone.returncode == 2 and "--speaks goes with --upstream" in alone.stderr
