"""What each provider's error means, and so where the request goes next."""

import pytest

from tests.kit.processes import QUICK
from tests.kit.provider import http_error, json_reply
from tests.kit.streams import WITH_TOOLS, ask, frames, stream_error

ANYWHERE, ELSEWHERE, STOP = "abab", "ab", "a"


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    return start_shared({"upstreams": {name: provider.upstream(name) for name in "ab"}, "policy": QUICK})


HTTP_ERRORS = {
    "timeout": (http_error(408), ANYWHERE),
    "conflict": (http_error(409), ANYWHERE),
    "flex capacity": (http_error(498), ANYWHERE),
    "rate": (http_error(429, "rate_limit_exceeded"), ANYWHERE),
    "quota": (http_error(429, "insufficient_quota"), ELSEWHERE),
    "spend limit": (http_error(429, "project_spend_limit_exceeded"), ELSEWHERE),
    "arrears": (http_error(400, "Arrearage"), ELSEWHERE),
    "credit in words": (http_error(400, message="Sorry, your credit balance is too low for this."), ELSEWHERE),
    "usage limit": (http_error(400, message="You have reached your specified workspace API usage limits."), ELSEWHERE),
    "key in a list": (json_reply([{"error": {"message": "Please pass a valid API key"}}], 400), ELSEWHERE),
    "key in words": (json_reply({"error": "Incorrect API key provided"}, 400), ELSEWHERE),
    "long prompt": (http_error(400, message="prompt is too long: 9 tokens > 8 maximum"), ELSEWHERE),
    "context": (http_error(400, message="The maximum context length here is 8 tokens."), ELSEWHERE),
    "token count": (http_error(400, message="The input token count (9) exceeds what is allowed."), ELSEWHERE),
    "context by type": (json_reply({"error": {"code": 400, "type": "exceed_context_size_error"}}, 400), ELSEWHERE),
    "over a minute's tokens": (http_error(413, "rate_limit_exceeded"), ELSEWHERE),
    "region": (http_error(403), ELSEWHERE),
    "no such model": (http_error(404, "model_not_found"), ELSEWHERE),
    "bad request": (http_error(400, message="temperature must be a number"), STOP),
    "refusal": (http_error(400, "invalid_prompt"), STOP),
}


@pytest.mark.parametrize("name", HTTP_ERRORS)
def test_an_http_error_keeps_its_status_and_body(relay, provider, name):
    reply, path_taken = HTTP_ERRORS[name]
    script = provider.script(reply)
    response = ask(relay, "chat", script, model=name)
    assert (script.upstreams, response.status_code, response.content) == (path_taken, reply.status, reply.steps[0])


@pytest.mark.parametrize("dialect", WITH_TOOLS)
@pytest.mark.parametrize(
    ("error", "stated", "path_taken"),
    [
        ({"code": "credit_balance_exhausted"}, 429, ELSEWHERE),
        ({"code": "usage_not_included"}, 429, ELSEWHERE),
        ({"type": "billing_error"}, 402, ELSEWHERE),
        ({"code": "context_length_exceeded"}, 400, ELSEWHERE),
        ({"code": "invalid_image_url"}, 400, STOP),
        ({"code": "image_too_large"}, 400, STOP),
        ({"code": "server_is_overloaded"}, 503, ANYWHERE),
        ({"code": "never_heard_of"}, None, ANYWHERE),
    ],
    ids=lambda value: next(iter(value.values())) if isinstance(value, dict) else "",
)
def test_an_error_inside_a_stream(relay, provider, dialect, error, stated, path_taken, request):
    script = provider.script([frames(dialect)[0], stream_error(dialect, message="No.", **error)])
    row = relay.row(ask(relay, dialect, script, model=request.node.name))
    assert (script.upstreams, row["provider_status"], row["status"]) == (path_taken, stated, stated or 502)
