import pytest

from relay.faults.orders import FAULTS
from tests.kit.manual import blocks
from tests.kit.processes import cli
from tests.kit.streams import DIALECTS, path, request


def test_the_demo_shows_silent_cuts_beside_their_verdicts():
    demo = cli("demo", HTTP_PROXY="http://127.0.0.1:1", COLUMNS="100")
    assert demo.returncode == 0, demo.stderr
    for words in ("NO ERROR", "adapter_eof", "upstream_stall_timeout", "incomplete_tool_call", "retry", "continuation"):
        assert words in demo.stdout
    printed = [line.split() for line in demo.stdout.splitlines()]
    assert [line for line in blocks("README.md", "text")[0].splitlines() if line.split() not in printed] == []


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [True, False])
def test_every_fault_is_a_fault_in_every_dialect(relay_to_faults, dialect, stream):
    skipped = {"healthy", "mix", "stall", *(("half-call", "bad-call") if dialect == "completions" else ())}
    for fault in FAULTS.keys() - skipped:
        response = relay_to_faults.http.post(path(dialect), json=request(dialect, fault, stream=stream))
        assert relay_to_faults.row(response)["outcome"] in ("truncated", "failed"), fault


def test_an_unknown_fault_lists_the_known_ones(faults):
    response = faults.http.post(path("chat"), json=request("chat", "drop:frist=1"))
    assert response.status_code == 404 and "half-call" in response.json()["error"]["message"]
