"""The status page, in a real browser."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from relay.web import chart
from tests.conftest import require
from tests.kit import streams
from tests.kit.processes import QUICK, Relay, eventually, free_port
from tests.kit.provider import Reply, http_error

ADMIN_KEY = "admin-key-of-the-test"
HOSTILE = '"><script>document.title="x"</script><img src=x onerror=alert(1)></title>{{7*7}}'
WHOLE = streams.frames("chat")


@pytest.fixture(scope="module")
def browser():
    program = require(shutil.which("chromium"), "Chromium")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def config(provider, **settings):
    upstreams = {name: provider.upstream(name) for name in ("main", "backup")}
    return {"upstreams": upstreams, "policy": QUICK, "prices": {"m": {"input": 1e5, "output": 1e5}}, **settings}


def ask(relay, provider, *replies, model="m"):
    headers = provider.script(*replies).headers
    return relay.row(relay.http.post(streams.path("chat"), json=streams.request("chat", model), headers=headers))


@pytest.fixture(scope="module")
def busy(tmp_path_factory, provider):
    """Of 30 requests, one was saved and one reached its client cut."""
    with Relay(tmp_path_factory.mktemp("busy"), config(provider)) as relay:
        relay.saved = ask(relay, provider, [0.2], [0.1, *WHOLE])
        relay.cut = ask(relay, provider, WHOLE[:4])
        for _ in range(28):
            ask(relay, provider, WHOLE)
        relay.rows(at_least=30)
        yield relay


def column(page, section, title):
    at = page.locator(f"{section} thead th").all_inner_texts().index(title)
    return page.locator(f"{section} tbody tr > :nth-child({at + 1})").all_inner_texts()


@pytest.mark.parametrize("span", ["1 h", "24 h", "7 d"])
def test_it_says_who_cuts_how_often_and_at_what_cost(page, busy, span):
    page.goto(f"{busy.url}/relay")
    assert page.url == f"{busy.url}/relay/"
    page.get_by_role("link", name=span, exact=True).click()
    expect(page.get_by_label("Time span").locator("[aria-current]")).to_have_text(span)
    wasted = busy.saved["attempts"][0]["cost_usd"] + busy.cut["cost_usd"]
    assert page.locator(".cards .big").all_inner_texts() == ["30", "6.5%", "3.3%", "1", f"${wasted:.2f}"]
    assert column(page, "#upstreams", "Upstream") == ["main", "backup"]
    assert column(page, "#upstreams", "Cut rate") == ["6.7%", "0.0%"]
    assert column(page, "#upstreams", "Saved") == ["1", "0"]
    upstream, client = (
        page.locator(f"#chart .{kind} .area").evaluate("path => path.getBBox().height")
        for kind in ("upstream", "client")
    )
    assert upstream > 0 and client > 0
    expect(page.locator("#health .healthy")).to_have_count(2)


def test_recent_requests_are_filtered_and_paged(page, busy):
    page.goto(f"{busy.url}/relay/")
    ids, newest = page.locator("#recent .id"), [row["id"] for row in busy.rows()]
    expect(ids).to_have_text(newest[:25])
    page.get_by_role("link", name="Older").click()
    expect(ids).to_have_text(newest[25:])
    page.get_by_role("link", name="Troubled").click()
    expect(ids).to_have_text([busy.cut["id"], busy.saved["id"]])
    page.locator("#upstreams").get_by_role("link", name="backup").click()
    expect(ids).to_have_text([busy.saved["id"]])
    ids.click()
    expect(page.locator("h1")).to_contain_text(busy.saved["id"])


def test_a_lookup_shows_the_attempts_on_a_timeline(page, busy):
    page.goto(f"{busy.url}/relay/")
    page.get_by_label("Request id").fill(f" {busy.saved['id']} ")
    page.get_by_role("button", name="Look up").click()
    expect(page.locator(".attempt .badge")).to_have_text(["truncated", "completed"])
    expect(page.locator("#attempt-1")).to_contain_text("adapter_eof")
    lost, answered = (bar.bounding_box() for bar in page.locator("#timeline .whole").all())
    assert lost["width"] > 0 and answered["width"] > 0
    assert answered["x"] >= lost["x"] + 0.9 * lost["width"]
    with page.expect_response("**/relay/requests/*") as linked:
        page.get_by_role("link", name="JSON").click()
    assert linked.value.json() == busy.saved
    assert page.goto(f"{busy.url}/relay/request?id=none").status == 404
    expect(page.locator("h1")).to_have_text("No request has this id")
    assert page.goto(f"{busy.url}/relay/?span=1y").status == 400


def test_it_loads_nothing_else_and_follows_the_colour_scheme(page, busy):
    loaded, complaints, backgrounds = [], [], set()
    page.on("request", lambda request: loaded.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 390, "height": 800})
    urls = [f"{busy.url}/relay/", f"{busy.url}/relay/request?id={busy.saved['id']}"]
    for url, scheme in zip(urls, ("light", "dark"), strict=True):
        page.emulate_media(color_scheme=scheme)
        assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert (loaded, complaints, len(backgrounds)) == (urls, [], 2)


def test_hostile_text_stays_text(page, tmp_path, provider):
    with Relay(tmp_path, config(provider)) as relay:
        row = ask(relay, provider, http_error(400, HOSTILE, HOSTILE, x_request_id=HOSTILE), model=HOSTILE + "\u202e")
        relay.rows(at_least=1)
        for path in ("", f"request?id={row['id']}", f"?upstream={HOSTILE}&before={HOSTILE}&live={HOSTILE}"):
            page.goto(f"{relay.url}/relay/{path}")
            expect(page.locator("main")).to_contain_text(HOSTILE)
            assert page.locator("script, img, [onerror]").count() == 0
            assert "\u202e" not in page.content()


def test_the_admin_key_is_the_browsers_password(browser, tmp_path, provider):
    with Relay(tmp_path, config(provider, admin_key=ADMIN_KEY)) as relay:
        row = ask(relay, provider, WHOLE)
        relay.rows(at_least=1)
        for path in ("/relay/", f"/relay/request?id={row['id']}"):
            for credentials in (None, ("admin", "wrong")):
                refused = relay.http.get(path, auth=credentials)
                assert (refused.status_code, refused.headers["www-authenticate"][:5]) == (401, "Basic")
        with browser.new_context(http_credentials={"username": "anyone", "password": ADMIN_KEY}) as context:
            page = context.new_page()
            page.goto(f"{relay.url}/relay")
            page.get_by_role("link", name=row["id"]).click()
            expect(page.locator("#request .badge")).to_have_text("completed")
            assert ADMIN_KEY not in page.content()


def test_an_empty_ledger_and_then_an_open_request(page, tmp_path, provider, ledger_url):
    with Relay(tmp_path, config(provider, ledger=ledger_url, policy={"idle_timeout": 120})) as relay:
        page.goto(f"{relay.url}/relay/")
        expect(page.locator("#chart")).to_contain_text("No request finished")
        assert page.locator(".cards .big").all_inner_texts() == ["0", "-", "-", "0", "-"]
        headers = provider.script(Reply(WHOLE[:4], "hang")).headers
        with relay.http.stream("POST", streams.path("chat"), json=streams.request("chat"), headers=headers):
            eventually(lambda: page.reload() and page.locator("#recent .open.badge").count())
            page.locator("#recent .id").click()
            expect(page.locator(".badge")).to_have_text(["open", "open"])
            assert page.locator("#timeline .whole").bounding_box()["width"] > 0
        relay.rows(at_least=1)
        page.goto(f"{relay.url}/relay/")
        assert column(page, "#upstreams", "Attempts") == ["1"]


def test_health_shows_while_the_ledger_is_down(page, tmp_path, provider):
    down = f"postgresql://relay@127.0.0.1:{free_port()}/relay"
    with Relay(tmp_path, config(provider, ledger=down, policy={**QUICK, "cooldown": 600})) as relay:
        row = ask(relay, provider, http_error(429), WHOLE)
        assert page.goto(f"{relay.url}/relay/").status == 200
        expect(page.get_by_role("alert")).to_contain_text("The ledger cannot be read")
        expect(page.locator("#health .badge")).to_have_text(["cooling", "healthy"])
        page.goto(f"{relay.url}/relay/request?id={row['id']}")
        expect(page.locator(".attempt .badge")).to_have_text(["failed", "completed"])
        assert page.goto(f"{relay.url}/relay/request?id=older").status == 503


def test_a_step_without_traffic_is_a_gap_in_the_curve():
    before, after = chart.curve([0.1, None, 0.0, 0.2], top=0.2).line.split("M")[1:]
    assert before == "0.00 50.00L12.50 50.00L25.00 50.00"
    assert after == "50.00 100.00L62.50 100.00L87.50 0.00L100.00 0.00"


def test_the_server_does_not_load_jinja_before_a_page_is_asked_for():
    code = "import sys, relay.server; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
