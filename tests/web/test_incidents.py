"""The status page of a relay while things happen to it, in a real browser."""

import subprocess

from playwright.sync_api import expect

from tests.kit import streams
from tests.kit.processes import QUICK, Relay, clean_environment, eventually, free_port
from tests.kit.provider import Reply, http_error

ADMIN_KEY = "admin-key-of-the-test"
WHOLE = streams.frames("chat")


def config(provider, **settings):
    return {"upstreams": {name: provider.upstream(name) for name in ("main", "backup")}, "policy": QUICK, **settings}


def ask(relay, provider, *replies):
    return relay.row(streams.ask(relay, "chat", provider.script(*replies)))


def test_from_the_first_request_through_an_outage(screens, shared_page, tmp_path, provider, postgres):
    with Relay(
        tmp_path, config(provider, ledger=postgres.new_database(), policy={**QUICK, "idle_timeout": 120})
    ) as relay:
        for page in screens():
            page.goto(relay.url)
            expect(page.get_by_role("heading", name="No request yet")).to_be_in_viewport()
        script = provider.script(WHOLE)
        command = f"{page.locator('#first-request').inner_text()} -H 'x-script: {script.headers['x-script']}'"
        answer = subprocess.run(["sh", "-c", command], capture_output=True, env=clean_environment(API_KEY="mine"))
        assert answer.stdout.endswith(b"data: [DONE]\n\n")

        headers = provider.script(Reply(WHOLE[:4], "hang")).headers
        with relay.http.stream("POST", streams.path("chat"), json=streams.request("chat"), headers=headers):
            eventually(lambda: page.reload() and page.locator("#recent .open.badge").count())
            page.locator("#recent .id").first.click()
            expect(page.locator(".badge")).to_have_text(["open", "open"])
            assert page.locator("#timeline .whole").bounding_box()["width"] > 0

        for replies in [[WHOLE]] * 10 + [[http_error(400)]] * 3:  # a client's own mistakes are no outage
            ask(relay, provider, *replies)
        relay.rows(at_least=15)
        page.goto(relay.url)
        expect(page.get_by_role("alert")).to_have_count(0)

        for _ in range(3):
            ask(relay, provider, http_error(503, message="Down for repairs"))
        relay.rows(at_least=18)
        for page in screens():
            page.goto(f"{relay.url}/relay/?span=7d&client=nobody")
            first = page.locator("main > :first-child")
            expect(first.locator("h1")).to_have_text("The last 3 requests got no whole answer")
            expect(first).to_be_in_viewport(ratio=1)
            for words in ("main: 503", "backup: 503", "Down for repairs"):
                expect(first).to_contain_text(words)
        assert page.title().startswith("Failing")

        for _ in range(3):
            ask(relay, provider, WHOLE)
        relay.rows(at_least=21)
        page.reload()
        expect(page.get_by_role("alert")).to_have_count(0)


def test_refreshing_outlives_a_click_keeps_what_is_typed_and_says_when_it_fails(browser, tmp_path, provider):
    def eventually_shows(selector):
        eventually(lambda: page.clock.run_for(5000) or page.locator(selector).is_visible())

    with browser.new_context(http_credentials={"username": "anyone", "password": ADMIN_KEY}) as context:
        page = context.new_page()
        page.clock.install()
        with Relay(tmp_path, config(provider, admin_key=ADMIN_KEY)) as relay:
            ask(relay, provider, WHOLE)
            relay.rows(at_least=1)
            for path in ("", "request?id=x", "cuts", "export?table=requests"):
                for credentials in (None, ("admin", "wrong")):
                    refused = relay.http.get(f"/relay/{path}", auth=credentials)
                    assert (refused.status_code, refused.headers["www-authenticate"][:5]) == (401, "Basic")
            page.goto(relay.url)
            page.get_by_role("link", name="Auto-refresh").click()
            page.get_by_role("link", name="Troubled").click()
            page.wait_for_url("**troubled=true*")
            page.get_by_label("Model", exact=True).fill("half a na")
            page.get_by_label("Request id").fill("half an i")
            for width in (1280, 360):
                page.set_viewport_size({"width": width, "height": 800})
                eventually_shows(f"#recent >> text={ask(relay, provider, http_error(500), WHOLE)['id']}")
            expect(page.get_by_label("Model", exact=True)).to_have_value("half a na")
            expect(page.get_by_label("Request id")).to_have_value("half an i")
            expect(page.get_by_label("Request id")).to_be_focused()
            assert ADMIN_KEY not in page.content() and page.locator("#stale").is_hidden()
        eventually_shows("#stale")


def test_health_shows_while_the_ledger_is_down(shared_page, tmp_path, provider):
    page, down = shared_page, f"postgresql://relay@127.0.0.1:{free_port()}/relay"
    settings = config(provider, ledger=down, policy={**QUICK, "cooldown": 600})
    with Relay(tmp_path, settings, XDG_DATA_HOME=str(tmp_path)) as relay:
        row = ask(relay, provider, http_error(429), WHOLE)
        assert page.goto(f"{relay.url}/relay/").status == 200
        expect(page.get_by_role("alert")).to_contain_text("The ledger cannot be read")
        expect(page.locator("#health .badge")).to_have_text(["cooling", "healthy"])
        expect(page.locator("#cooling")).to_contain_text("main")
        page.goto(f"{relay.url}/relay/request?id={row['id']}")
        expect(page.locator(".attempt .badge")).to_have_text(["failed", "completed"])
        for path in ("request?id=older", "cuts", "export?table=requests"):
            assert page.goto(f"{relay.url}/relay/{path}").status == 503
        relay.process.kill()  # or it would wait for the ledger
