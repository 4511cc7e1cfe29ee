import re
from urllib.parse import quote, urlencode

import pytest

from agentlens_otel.errors import InputError
from agentlens_otel.model import EvalResult, Message, ToolCall
from agentlens_otel.serving.access import SESSION_SECONDS, Address
from agentlens_otel.serving.pages import serving_pages
from agentlens_otel.store.health import Health
from tests.support.judged_store import MIDNIGHT
from tests.support.pages import FORM, ServeWithPages, Ui

HOSTILE = "\"'><script>alert(1)</script><img src=x>{{ 7 * 191 }}\u202e"
TOKEN = "correct horse"


def test_hostile_text_stays_text_on_every_page(ui):
    text = HOSTILE + "\ud800"
    stored = ui.store.run(
        **dict.fromkeys(["input", "output", "system", "error", "model"], text),
        **dict.fromkeys(["service", "release", "session_id"], HOSTILE),
        user_id=text,
        history=[Message(text, text)],
        context=[text],
        tools=[ToolCall(text, {text: text}, text, True)],
    )
    details = {"criteria": {text: {"passed": False, "reason": text}}, "raw_reply": text, "tool": text}
    ui.store.keep(stored, EvalResult(HOSTILE, 0, False, text, details, HOSTILE, text, prompt=text))
    Health(ui.store.db).record({}, {HOSTILE: text}, MIDNIGHT)
    ui.feedback(stored.key[0], "down", comment=HOSTILE)
    waiting = ui.get(ui.post("/review/draw", {"labeller": HOSTILE}))
    labelled = ui.post("/review/label", {"run": ":".join(stored.key), "label": "pass", "labeller": HOSTILE})
    echoed = urlencode(dict.fromkeys(["q", "service", "version", "criterion", "tool"], HOSTILE))
    paths = ["/", f"/?{echoed}", f"/runs/{stored.key[0]}", labelled, "/judge", "/status"]
    refused = [ui.get(f"/?since={quote(HOSTILE)}", 400), ui.get(f"/runs/{quote(HOSTILE, safe='')}", 404)]

    for page in [waiting, *map(ui.get, paths), *refused]:
        assert "&lt;script&gt;" in page
        assert not re.search("<script>|<img src=x|1337[^0-9a-f]|\u202e", page)


def test_pages_load_nothing_inline_or_from_elsewhere(ui):
    trace_id, _ = ui.add("a")

    for path in ("/", f"/runs/{trace_id}", "/review", "/judge", "/status", "/nowhere"):
        response = ui.request("GET", path)
        policy, page = response.headers["Content-Security-Policy"], response.body.decode()
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert "unsafe" not in policy
        assert not re.search(r'<style| style=| on\w+=|(src|href)="[^/#]', page)
        assert all(ui.get(source) for source in re.findall(r'"(/static/[^"]*)"', page))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        pytest.param({"Origin": "{url}"}, 303, id="our origin"),
        pytest.param({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 303, id="proxy"),
        pytest.param({}, 403, id="no origin"),
        pytest.param({"Origin": "null"}, 403, id="sandboxed frame"),
        pytest.param({"Origin": "https://evil.example"}, 403, id="another site"),
        pytest.param({"Origin": "http://127.0.0.1:1"}, 403, id="another port"),
        pytest.param({"Origin": "{url}", "Sec-Fetch-Site": "same-site"}, 403, id="a sibling"),
    ],
)
def test_a_change_needs_our_own_origin(ui, headers, status):
    body = urlencode({"action": "handle", "run": ":".join(ui.add("a"))})
    headers = {name: value.format(url=ui.url) for name, value in headers.items()}

    assert ui.request("POST", "/marks", body, FORM | headers).status == status
    assert ui.listed() == ([] if status == 303 else ["a"])


@pytest.mark.parametrize("back", ["//evil.example", "https://evil.example", "/\\evil.example", "/\r\nX: y"])
def test_a_form_never_leads_elsewhere(ui, back):
    assert re.fullmatch(r"/(%[\w%.:]*)?", ui.post("/marks", {"action": "handle", "back": back}))


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:4318", 200),
        ("[::1]:4318", 200),
        ("lens.example", 200),
        ("evil.example", 403),
        ("localhost.evil.example", 403),
        ("127.0.0.1.evil.example", 403),
        ("[", 403),
    ],
)
def test_pages_on_loopback_refuse_a_foreign_host(host, status):
    with ServeWithPages({"ui": {"hosts": "lens.example"}}) as serve:
        assert serve.request("GET", "/", headers={"Host": host}).status == status
        assert serve.request("GET", "/metrics", headers={"Host": "collector:4318"}).status == 200


def sign_in(pages, token):
    body = urlencode({"token": token, "back": "/status"})
    return pages.request("POST", "/signin", body, FORM | {"Origin": pages.url})


def test_the_token_guards_every_route_but_the_health_check(monkeypatch):
    monkeypatch.setenv("AGENTLENS_TOKEN", TOKEN)
    gets = [
        "/",
        "/runs/1",
        "/review",
        "/judge",
        "/judge/tune",
        "/judge/tuned.yaml",
        "/status",
        "/dataset.csv",
        "/static/app.css",
        "/metrics",
        "/x",
    ]
    posts = [
        "/marks",
        "/review/draw",
        "/review/label",
        "/review/undo",
        "/judge/tune",
        "/v1/feedback",
        "/v1/traces",
        "/signin",
    ]
    with ServeWithPages() as serve:
        assert {serve.request("GET", path).status for path in gets} == {401}
        assert {serve.request("POST", path, "", {"Origin": serve.url}).status for path in posts} == {401}
        assert serve.get("/healthz") == "ok\n"
        assert "No runs yet" in serve.get("/", headers={"Authorization": f"Bearer {TOKEN}"})


def test_exports_without_the_token_are_counted_and_nothing_else_is(monkeypatch):
    monkeypatch.setenv("AGENTLENS_TOKEN", TOKEN)
    with ServeWithPages() as serve:
        for path in ("/v1/traces", "/v1/logs", "/v1/feedback", "/metrics", "/marks"):
            assert serve.request("POST", path, "").status == 401
        metrics = serve.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"})

    assert re.search(r'^agentlens_requests_refused_total\{.*reason="unauthorised".* 2\.0$', metrics, re.M)


def test_a_browser_that_has_signed_in_can_sign_out(monkeypatch):
    monkeypatch.setenv("AGENTLENS_TOKEN", TOKEN)
    with Ui() as ui:
        session = {"Cookie": sign_in(ui, TOKEN).headers["Set-Cookie"].partition(";")[0]}
        assert 'action="/signout"' in ui.get("/status", headers=session)
        assert "Sign out" not in ui.get("/status", 401)

        cookie = ui.request("POST", "/signout", "", session | {"Origin": ui.url}).headers["Set-Cookie"]

    assert re.match(r'agentlens_session="";.*Max-Age=0', cookie)


def test_a_browser_signs_in_for_the_pages_alone_and_for_a_while(monkeypatch):
    monkeypatch.setenv("AGENTLENS_TOKEN", TOKEN)
    with Ui() as ui:
        wrong, right = sign_in(ui, "guess"), sign_in(ui, TOKEN)
        cookie = right.headers["Set-Cookie"]
        session = {"Cookie": cookie.partition(";")[0]}
        forged = {"Cookie": session["Cookie"].replace("=1", "=9")}

        assert (wrong.status, wrong.headers["Set-Cookie"]) == (401, None)
        assert (right.status, right.headers["Location"]) == (303, "/status")
        assert "HttpOnly" in cookie
        assert "horse" not in cookie
        assert ui.request("GET", "/status", headers=session).status == 200
        assert ui.request("GET", "/signin", headers=session).headers["Location"] == "/"
        assert ui.request("GET", "/status", headers=forged).status == 401
        assert ui.request("POST", "/v1/feedback", "{}", session).status == 401
        ui.clock.advance(SESSION_SECONDS)
        assert ui.request("GET", "/status", headers=session).status == 401


def test_pages_beyond_loopback_need_the_token_or_the_flag(ui, monkeypatch):
    monkeypatch.setattr(Address, "is_loopback", False)

    with pytest.raises(InputError, match="--no-auth"), serving_pages(ui.config, Address.parse("0")):
        pass
    with serving_pages(ui.config, Address.parse("0"), allow_open=True) as ui.url:
        assert "No runs yet" in ui.get("/", headers={"Host": "lens.internal"})
