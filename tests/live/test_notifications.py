"""Each event reaches a destination once, as plain text, and its URL stays a secret."""

import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

from agentlens_otel import JudgeSpanProcessor, NoError, evaluator
from agentlens_otel.config import parse_config
from agentlens_otel.errors import InputError
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.live.rejudge import Rejudging, see_through
from agentlens_otel.model import Trace
from agentlens_otel.otlp.reading import read_spans
from agentlens_otel.store.windows import ALL_TIME
from agentlens_otel.text import inert
from tests.support.clock import Clock
from tests.support.judged_store import cli, cli_json
from tests.support.live import BAD, GOOD, judge, runs, write_config
from tests.support.pages import ServeWithPages as Serve
from tests.support.scripted_judge import Reply
from tests.support.traces import AGENT, otlp_request
from tests.support.waiting import eventually
from tests.support.webhook import SECRET, Webhook

HOUR, DAY = 3600, 86400
FLOOR = {"alarm": {"floor": {"no_error": 0.9}}}


@pytest.fixture
def hook():
    with Webhook() as server:
        yield server


def to(hook, *events, **entry):
    entry |= {"events": events} if events else {}
    return {"evaluators": ["no_error"], "notify": [{"url": hook.url, **entry}]}


def tell(serve, seconds=0):
    serve.clock.advance(seconds)
    serve.upkeep()
    assert serve.receiver.pipeline.notifier.catch_up(time.monotonic() + 60)


def take(serve, spans):
    serve.send(spans)
    serve.settle()
    tell(serve)


def failing(*errors):
    return [span for error in errors for span in runs(1, BAD, error=error)]


def test_an_alarm_is_told_once_across_replicas_and_restarts_and_again_when_it_is_raised_again(hook):
    settings = to(hook, "alarm") | FLOOR | {"ui": {"public_url": "https://lens.example.com/"}}
    clock = Clock(time.time())
    with Serve(settings, clock) as one, Serve(settings, clock) as other, ThreadPoolExecutor() as pool:
        one.send(failing(*["crashed"] * 15))
        one.settle()
        list(pool.map(tell, (one, other)))
        assert one.request("GET", "/", headers={"Host": "lens.example.com"}).status == 200
    with Serve(settings, clock) as again:
        tell(again)
        assert hook.titles == ["Pass rate fell: no_error on shop"]
        assert "floor of 90.0%" in hook.texts[0]
        assert "\nhttps://lens.example.com/?evaluator=no_error&version=" in hook.texts[0]

        cli("alarm", "ack")
        take(again, failing(*["crashed"] * 15))
    assert len(hook.messages) == 2


def test_a_problem_is_told_when_it_is_new_or_back_but_not_when_it_is_muted(hook):
    with Serve(to(hook, "problem")) as serve:
        take(serve, failing("zslow", "zslow", "zbroken"))
        take(serve, failing("zslow"))
        assert hook.titles == ["New problem: no_error"] * 2

        slow, broken = cli_json("problems")
        serve.post("/problems", {"id": slow["id"], "action": "resolved"})
        serve.post("/problems", {"id": broken["id"], "action": "muted"})
        take(serve, failing("zslow", "zbroken"))

        assert hook.titles[2:] == ["A problem is back: no_error"]
        assert hook.texts[2].endswith(f"{serve.url}/problems#problem-{slow['id']}")
    assert "zslow" not in str(hook.messages)


def test_a_problems_name_is_sent_only_if_asked_for_and_then_as_redacted_text(hook):
    with Serve(to(hook, "problem", content=True) | {"redact": {"patterns": ["Smith"]}}) as serve:
        take(serve, failing("zslow for Smith <!channel> @everyone"))

    [text] = hook.texts
    assert "zslow" in text
    assert [each for each in ("Smith", "<", "@") if each in text] == []


@pytest.mark.parametrize(
    "hostile",
    ["<!here>", "@all", "[a](b)", "**a**", "_a_", "`a`", "http://a", "evil.com", "a\nb", "&lt;", "a\u202eb"],
)
def test_markup_is_defused(hostile):
    assert hostile not in inert(f"say {hostile} now")
    assert inert("no_error, v1.2 (EU) for Zo\xeb") == "no_error, v1.2 (EU) for Zo\xeb"


def test_the_cap_leaves_room_for_an_alarm_and_says_what_it_held_back(hook):
    with Serve(to(hook, per_hour=4) | FLOOR) as serve:
        take(serve, [span for word in "abcdef" for span in failing(f"z{word}") + runs(12, GOOD)])
        assert hook.titles == ["New problem: no_error"] * 3
        assert "held back" in hook.texts[2]
        take(serve, failing(*["za"] * 15))
        assert hook.titles[3:] == ["Pass rate fell: no_error on shop"]
        tell(serve, HOUR + 1)
        tell(serve, HOUR + 1)

    assert hook.titles[4:] == ["Messages were held back"]
    assert "problems (3)." in hook.texts[4]


def test_what_was_there_before_the_destination_is_no_news(hook):
    clock = Clock(time.time())
    with Serve({"evaluators": ["no_error"]}, clock) as serve:
        take(serve, failing("zold"))
    clock.advance(60)
    with Serve(to(hook), clock) as serve:
        take(serve, failing("zold"))

    assert hook.messages == []


def test_runs_that_are_dated_back_raise_nothing(hook):
    with Serve(to(hook) | FLOOR) as serve:
        pipeline = serve.receiver.pipeline
        spans = (tuple(read_spans(otlp_request(failing("zold")))) for _ in range(20))
        traces = (Trace(each[0].trace_id, each) for each in spans)
        decided = pipeline.decide([run for each in traces for run in pipeline.reader.runs(each)])
        with pipeline.committing() as after, serve.receiver.store.db.transaction():
            assert len(pipeline.commit(decided, serve.clock() - 2 * HOUR, after)) == 20
        tell(serve)
        take(serve, failing("zold"))

    assert hook.messages == []


def test_rejudge_tells_nothing_even_of_recent_runs(hook):
    with Serve(to(hook), Clock(time.time() - 60)) as serve:
        take(serve, runs(15, BAD))

        @evaluator(sampled=True, register=False)
        def never_pleased(run):
            return False

        store = serve.receiver.store
        command = Pipeline(
            parse_config({"alarm": {"floor": 0.9}}), store, {}, evaluators=[never_pleased], kinds=["rejudge"]
        )
        list(see_through([Rejudging(store, command.evaluators[0], ALL_TIME)], command, serve.clock()))
        tell(serve, 60)

    assert [each["count"] for each in cli_json("problems")] == [15]
    assert hook.messages == []


def test_a_rejected_key_is_a_stall_at_once(hook, settings, judge_server):
    judge_server.script = lambda prompt: Reply("bad key", status=401)
    with Serve(to(hook) | settings | {"evaluators": [judge()]}) as serve:
        serve.send(runs(1, GOOD))
        serve.advance(11)
        eventually(lambda: tell(serve) or hook.messages)
        tell(serve, 60)

    assert hook.titles == ["Judging has stalled: helpful"]


def test_jobs_without_a_model_are_a_stall_after_five_minutes(hook):
    with Serve(to(hook) | {"evaluators": [judge()]}) as serve:
        serve.send(runs(1, GOOD))
        serve.advance(11)
        tell(serve)
        assert hook.messages == []
        tell(serve, 301)

    assert "no judge model is set" in hook.texts[0]


def test_a_stalled_export_is_told_once_for_each_outage(hook, backend):
    def wait(minutes, status):
        backend.status = lambda signal, request: status
        serve.send(runs(1, GOOD))
        for _ in range(3):
            serve.advance(minutes * 20)
            serve.finish()
            tell(serve)
        return len(hook.messages)

    with Serve(to(hook) | {"export": {"endpoint": backend.url, "signals": ["traces"]}}) as serve:
        counts = [wait(*step) for step in [(2, 503), (5, 503), (90, 503), (2, 200), (2, 503), (5, 503)]]

    assert counts == [0, 1, 1, 1, 1, 2]
    assert hook.titles[0] == "Export has stalled: traces"


def test_a_spent_budget_is_told_once_a_day(hook, settings):
    sampling = {"rate": 1, "min_rate": 1, "budget_usd_per_day": 1}
    with Serve(to(hook) | settings | {"evaluators": [judge()], "sampling": sampling}, Clock()) as serve:
        take(serve, runs(1, GOOD))
        assert hook.messages == []
        for wait in (0, 60, DAY):
            serve.clock.advance(wait)
            serve.receiver.store.ledger.book(serve.clock(), spent=1)
            take(serve, runs(1, GOOD, distinct=True))

    assert hook.titles == ["The budget is spent"] * 2


def test_the_digest_comes_once_a_day_at_its_hour(hook):
    with Serve(to(hook, "digest", digest_hour=6), Clock()) as serve:
        take(serve, runs(9, GOOD) + failing("zslow"))
        tell(serve, 5 * HOUR)
        assert hook.messages == []
        for hours in (1, 1, 23):
            tell(serve, hours * HOUR)

    first, second = hook.texts
    assert "06:00 UTC: 10 runs and 1 new or returning problem, with no alarms raised now." in first
    assert "no_error 90.0% (95% interval" in first
    assert "no runs" in second


def test_a_dead_destination_delays_nothing_keeps_its_messages_and_shows_no_url(hook, caplog):
    caplog.set_level(logging.DEBUG)
    with Webhook() as dead, Serve(to(hook) | {"notify": [dead.url, hook.url]}) as serve:
        dead.status = 500
        dead.answering.clear()
        serve.send(failing("zslow"))
        serve.settle()
        eventually(lambda: hook.messages and dead.tries)
        serve.finish()
        dead.answering.set()
        tell(serve)
        serve.upkeep()

        db = serve.receiver.store.db
        stored = [db.query(f"SELECT * FROM {table}") for table in ("outbox", "notifications", "notices")]
        shown = serve.read("/status") + serve.get("/metrics") + caplog.text + repr([serve.config, stored])
        assert "answered HTTP 500" in serve.read("/status")
        assert [each for each in (SECRET, f":{dead.server_port}") if each in shown] == []

        dead.status = 200
        tell(serve, 700)
        assert dead.texts[0].startswith("(Delayed since")


def test_a_reload_adds_and_removes_destinations_and_a_bad_url_changes_nothing(hook):
    with Serve({"evaluators": ["no_error"]}) as serve:
        reconfigure = serve.receiver.pipeline.reconfigure
        reconfigure(parse_config(to(hook)))
        with pytest.raises(InputError):
            reconfigure(parse_config({"notify": "nosuch://x"}))
        take(serve, failing("zone"))
        reconfigure(parse_config({"evaluators": ["no_error"]}))
        take(serve, failing("ztwo"))

    assert len(hook.messages) == 1


def test_the_span_processor_tells_before_its_program_ends(hook):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(JudgeSpanProcessor([NoError()], config={"notify": hook.url}))
    with pytest.raises(KeyError), provider.get_tracer("shop").start_as_current_span("run", attributes=AGENT):
        raise KeyError
    assert provider.force_flush()
    provider.shutdown()

    assert eventually(lambda: hook.texts)[0].endswith("See: agentlens-otel problems")


def test_notify_test_tries_every_destination(hook, monkeypatch):
    monkeypatch.setenv("HOOK", hook.url + "\n")
    with Webhook() as refusing:
        refusing.status = 404
        write_config({"notify": [refusing.url, {"url": "${HOOK}"}]})
        output = cli("notify", "test", exit_code=1).output

    assert hook.titles == ["Test message"]
    assert "not sent, as the destination answered HTTP 404" in output
    assert SECRET not in output


@pytest.mark.parametrize(
    ("notify", "message"),
    [
        ([], "there is no destination"),
        ([f"nosuch://{SECRET}"], "notify.0.url: Apprise cannot use this URL"),
        ([SECRET], "Apprise cannot use this URL"),
        (["json://127.0.0.1/${NO_SUCH_TOKEN}"], "$NO_SUCH_TOKEN is not set"),
        ([{f"url:json://127.0.0.1/{SECRET}": None}], "a space after the colon"),
        ([{"url": "json://127.0.0.1", "events": ["alarms"]}], "did you mean 'alarm'?"),
        ([f"json://127.0.0.1/{SECRET}"] * 2, "notify.1.url is that of an earlier entry"),
    ],
)
def test_a_mistake_is_named_without_the_url(notify, message, caplog):
    caplog.set_level(logging.DEBUG)
    write_config({"notify": notify})
    output = cli("notify", "test", exit_code=2).output

    assert message in output
    assert SECRET not in output + caplog.text


def test_without_apprise_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)

    with pytest.raises(InputError, match=r"\[notify\]"):
        Serve({"notify": "json://127.0.0.1"}).__enter__()
