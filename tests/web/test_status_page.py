"""The status page of a ledger with a known history, in a real browser."""

import csv
import io
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from relay.core.verdict import Failure, failed
from relay.web import chart
from tests.kit.ledgers import CUT, DAY, ERROR, OVERTAKEN, RESET, STOP, Ledger, evidence, row
from tests.kit.processes import Relay

HOSTILE = '="><script>document.title="x"</script><img src=x onerror=alert(1)></title>{{7*7}}'
TRACE = "ab" * 16


@pytest.fixture(scope="module")
def busy(tmp_path_factory, provider):
    """In the last hour: 30 requests and 37 attempts. Each longer span has one more, and another lies just outside."""
    folder, now = tmp_path_factory.mktemp("busy"), time.time()

    def timed_out(number):
        facts = {
            "seconds": 3,
            "provider_request_id": f"req_lost{number}",
            "evidence": evidence(30 * number, server="e7"),
        }
        second = {"provider_request_id": f"req_saved{number}", "dialect": "messages"}
        return row(now - 100 - number, ("main", RESET, 0.5, facts), ("backup", STOP, 1.0, second), trace_id=TRACE)

    hostile = {"provider_request_id": HOSTILE, "evidence": evidence(server=HOSTILE) | {"last_event": HOSTILE}}
    rows = {
        **{f"saved{number}": timed_out(number) for number in range(6)},
        "cut": row(now - 110, ("main", CUT, 0.5), client="batch", model="big"),
        "failed": row(now - 111, ("main", ERROR, None)),
        "raced": row(now - 112, ("main", OVERTAKEN, 0.5), ("backup", STOP, 1.0, {"kind": "hedge"})),
        **{f"plain{number}": row(now - number, ("main", STOP, 1.0)) for number in range(21)},
        **{f"older{age}": row(now - age, ("main", STOP, 1.0)) for age in (3601, DAY + 1, 7 * DAY + 1, 30 * DAY + 1)},
        "hostile": row(
            now - 8 * DAY,
            ("odd", CUT, None, hostile),
            ("odd", failed(Failure.UPSTREAM_ERROR, 500, HOSTILE), None),
            model=HOSTILE + "\u202e",
        ),
    }
    with Ledger(f"sqlite:///{folder}/ledger.db") as ledger:
        ledger.write(*rows.values())
    clients = {"batch": {"keys": ["key-of-the-batch-job"], "budget": {"usd": 0.52, "per": "month"}}}
    upstreams = {name: provider.upstream(name) for name in ("main", "backup")}
    with Relay(folder, {"upstreams": upstreams, "clients": clients}) as relay:
        relay.ids = {name: each.id for name, each in rows.items()}
        yield relay


def column(page, section, title):
    at = page.locator(f"{section} thead th").all_text_contents().index(title)
    return page.locator(f"{section} tbody tr > :nth-child({at + 1})").all_inner_texts()


def listed(page):
    return page.locator("#recent .id")


def exported(page, section):
    response = page.request.get(page.locator(f"{section} .csv").evaluate("link => link.href"))
    assert response.headers["content-type"].startswith("text/csv")
    return list(csv.DictReader(io.StringIO(response.text())))


def look_up(page, text):
    page.get_by_label("Request id").fill(text)
    with page.expect_navigation() as navigation:
        page.get_by_role("button", name="Look up").click()
    return navigation.value


def test_it_says_who_cuts_how_often_and_at_what_cost(page, busy):
    page.goto(f"{busy.url}/")
    assert page.url == f"{busy.url}/relay/"
    assert page.locator(".cards .big").all_inner_texts() == ["30", "3.3%", "18.9%", "3.3%", "6", "~$32.00"]
    expect(page.locator("#cost")).to_contain_text("~$4.00 on lost attempts")
    expect(page.locator("#doubts")).to_contain_text("gave no count: 8.")
    titles = ("Upstream", "Cut rate", "Error rate", "Saved", "Hedges", "Overtaken", "Translated")
    assert list(zip(*(column(page, "#upstreams", title) for title in titles), strict=True)) == [
        ("main", "23.3%", "3.3%", "6", "0", "1", "0"),
        ("backup", "0.0%", "0.0%", "0", "1", "0", "6"),
    ]
    assert all(page.locator("#chart .area").evaluate_all("paths => paths.map(path => path.getBBox().height)"))
    assert [each["cuts"] for each in exported(page, "#upstreams")] == ["0", "7"]
    expect(page.locator("#outage")).to_have_count(0)


def test_the_totals_and_the_list_cover_just_the_span(page, busy):
    page.goto(f"{busy.url}/relay")
    for span, requests in (("24 h", 31), ("7 d", 32), ("30 d", 34), ("1 h", 30)):
        page.get_by_role("link", name=span, exact=True).click()
        expect(page.locator("#requests .big")).to_have_text(str(requests))
        assert len(exported(page, "#recent")) == requests
        page.get_by_role("link", name="Older").click()
        expect(listed(page)).to_have_count(requests - 25)
    for query in ("?span=1y", "?outcome=fine", "export?table=secrets"):
        assert page.goto(f"{busy.url}/relay/{query}").status == 400


def test_an_upstream_leads_to_its_reasons_and_to_a_ticket(page, busy):
    page.goto(f"{busy.url}/relay/")
    page.locator("#upstreams").get_by_role("link", name="main").click()
    expect(page.locator("#reasons h2")).to_have_text("Why attempts were lost at main")
    counted = dict(zip(column(page, "#reasons", "Reason"), column(page, "#reasons", "Attempts"), strict=True))
    assert counted == {"upstream_reset": "6", "adapter_eof": "1", "upstream_error": "1", "overtaken": "1"}
    assert {each["reason"]: each["attempts"] for each in exported(page, "#reasons")} == counted
    page.get_by_role("link", name="overtaken").click()
    expect(listed(page)).to_have_text([busy.ids["raced"]])
    page.get_by_role("link", name="text for a ticket").click()
    expect(page.locator(".finding").first).to_contain_text("6 of 7 cuts came about 3.0 s after")
    page.get_by_role("button", name="Copy for a ticket").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    ticket = page.evaluate("navigator.clipboard.readText()")
    assert "7 of 30 requests to main (23.3%)" in ticket and "req_lost0" in ticket


def test_clients_and_models_have_their_cost_their_requests_and_their_budgets(page, busy):
    page.goto(f"{busy.url}/relay/")
    assert column(page, "#by-client", "Cost") == column(page, "#by-model", "Cost") == ["~$31.50", "~$0.5000"]
    assert {each["model"]: each["cost_usd"] for each in exported(page, "#by-model")} == {"m": "31.5", "big": "0.5"}
    expect(page.locator("#short")).to_contain_text("batch (96.2%)")
    assert [each["left_usd"] for each in exported(page, "#budgets")] == ["0.02"]
    page.locator("#by-client").get_by_role("link", name="batch").click()
    expect(listed(page)).to_have_text([busy.ids["cut"]])
    expect(page.locator("#requests .big")).to_have_text("1")
    page.get_by_role("link", name="Show all").click()
    page.get_by_label("Model", exact=True).fill("m")
    page.get_by_label("Outcome", exact=True).select_option("failed")
    expect(listed(page)).to_have_text([busy.ids["failed"]])
    expect(page.locator("#requests .big")).to_have_text("29")


def test_any_id_or_a_whole_error_message_finds_the_request(page, busy):
    saved = busy.ids["saved2"]
    page.goto(f"{busy.url}/relay/")
    for text in (f" {saved} ", "req_lost2", "id: 'req_saved2'.", f"APIError: {{'message': 'Cut. (request {saved})'}}"):
        look_up(page, text)
        expect(page.locator("h1")).to_contain_text(saved)
    expect(page.locator(".attempt .badge")).to_have_text(["truncated", "completed"])
    expect(page.locator("#attempt-1")).to_contain_text("60 frames, 600 bytes")
    expect(page.locator("#attempt-2")).to_contain_text("chat to messages")
    lost, answered = (bar.bounding_box() for bar in page.locator("#timeline .whole").all())
    assert lost["width"] > answered["width"] > 0
    with page.expect_response("**/relay/requests/*") as linked:
        page.get_by_role("link", name="JSON").click()
    assert linked.value.json()["id"] == saved
    page.goto(f"{busy.url}/relay/request?id={busy.ids['failed']}")
    expect(page.locator("#request")).to_contain_text("no usage")
    expect(page.locator("main")).not_to_contain_text("no price")
    look_up(page, f"00-{TRACE}-00f067aa0ba902b7-01")
    expect(page.locator("#found .id")).to_have_count(6)
    assert len(exported(page, "#found")) == 6
    assert look_up(page, "req_none").status == 404


def test_every_view_fits_every_screen_and_loads_nothing_else(screens, shared_page, busy):
    loaded, complaints, backgrounds = [], [], set()
    listeners = {"request": lambda request: loaded.append(request.url), "console": lambda said: complaints.append(said)}
    urls = [f"{busy.url}/relay/{path}" for path in ("?span=30d", f"request?id={busy.ids['hostile']}", "cuts")]
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    for page in screens():
        width = page.viewport_size["width"]
        for url in urls:
            assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            ends = page.locator("#recent .badge").evaluate_all("all => all.map(it => it.getBoundingClientRect().right)")
            assert all(0 < end < width for end in ends) and len(ends) == (25 if "span" in url else 0)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    assert (loaded, complaints, len(backgrounds)) == (urls * 4, [], 2)


def test_hostile_text_stays_text(shared_page, busy):
    everywhere = "&".join(f"{name}={HOSTILE}" for name in ("upstream", "client", "model", "lost", "before", "troubled"))
    for path in (f"request?id={HOSTILE}", "cuts?span=30d", f"?{everywhere}", "?span=30d&upstream=odd"):
        shared_page.goto(f"{busy.url}/relay/{path}")
        expect(shared_page.locator("main")).to_contain_text(HOSTILE)
        assert shared_page.locator("script, img, [onerror]").count() == 1  # its own script
        assert "\u202e" not in shared_page.locator("body").inner_text()
    assert exported(shared_page, "#recent")[0]["model"].startswith("'=")


def test_a_step_without_traffic_is_a_gap_in_the_curve():
    before, after = chart.curve([0.1, None, 0.0, 0.2], top=0.2).line.split("M")[1:]
    assert before == "0.00 50.00L12.50 50.00L25.00 50.00"
    assert after == "50.00 100.00L62.50 100.00L87.50 0.00L100.00 0.00"


def test_the_server_does_not_load_the_page_before_it_is_asked_for():
    code = "import sys, relay.app; print({'jinja2', 'relay.web.pages', 'psycopg'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
