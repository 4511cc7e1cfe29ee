"""`import`: past traces through the live pipeline."""

import random
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from agentlens_otel import open_store
from agentlens_otel.config import load_config
from agentlens_otel.store.connect import connect
from agentlens_otel.store.ledger import Ledger
from agentlens_otel.store.retention import Retention
from tests.support.judged_store import cli, cli_json
from tests.support.live import BAD, GOOD, asked, fair, judge, report, write_config
from tests.support.postgres import default_store
from tests.support.scripted_judge import Reply
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder, otlp_request
from tests.support.webhook import Webhook

DAY = 86400


def past(count, days_ago, answer=GOOD, seed=1, apart=1, **top):
    ids = random.Random(f"{seed} {days_ago} {answer}")
    builders = [TraceBuilder(ids) for _ in range(count)]
    return [
        span
        for number, builder in enumerate(builders)
        for span in builder.run(
            f"Refund order {builder.id}", answer, at=number * apart - days_ago * DAY, **top
        )
    ]


def saved(spans, name="traces.pb", **options):
    Path(name).write_bytes(otlp_request(spans, **options).SerializeToString())
    return name


def counted():
    return report("no_error")["judged"]


def scalar(sql):
    with closing(connect(default_store())) as db:
        return db.scalar(sql)


@pytest.fixture
def config(settings):
    settings |= {"evaluators": ["no_error", judge()], "problems": False, "store": default_store()}
    write_config(settings)
    return settings


def test_runs_count_under_their_own_time_at_one_rate_outside_the_budget_and_the_queue(config, judge_server):
    rules = [{"when": {"error": True}, "rate": 1}]
    limited = {"sampling": {"budget_usd_per_day": 0, "rules": rules}, "limits": {"pending_jobs": 2}}
    write_config(config | limited)
    file = saved(past(30, 5) + past(30, 2, BAD, error="boom") + past(4, 31))

    stated = cli_json("import", file, "--rate", 0.5, "--dry-run")
    assert (judge_server.prompts, scalar("SELECT count(*) FROM hourly")) == ([], 0)
    shown = cli("import", file, "--rate", 0.5).stdout

    assert "Left out: 4 runs too old for retention.days (30)" in shown
    assert shown.index(f"takes {stated['calls']} judge calls for about $") < shown.index("Imported 60 runs")
    assert 15 < len(judge_server.prompts) == stated["calls"] < 45
    store = open_store(default_store())
    assert {each["probability"] for each in store.results(evaluator="helpful")} == {0.5}
    for period, rate in ({"since": "6d", "until": "4d"}, 1), ({"since": "3d", "until": "1d"}, 0):
        by_judge, by_check = store.report(**period)
        assert (by_judge["judge_rate"]["estimate"], by_judge["uncovered_share"]) == (rate, 0)
        assert (by_check["judged"], by_check["judge_rate"]["estimate"]) == (30, rate)
        assert by_judge["of"] == "runs received"
    assert store.report(since="1d") == []
    [problem] = store.problems(evaluator="no_error")
    assert problem["count"] == 30
    assert problem["last_seen"] < time.strftime("%Y-%m-%d", time.gmtime(time.time() - DAY / 2))
    assert len(list(store.results(q=BAD, evaluator="no_error"))) == 30
    with closing(connect(default_store())) as db:
        assert Ledger(db).balance(time.time()) == (0, 0)


def test_no_run_counts_twice_whether_or_not_it_was_sampled(config, judge_server):
    spans = past(20, 3)
    cli("import", saved(spans[:30]), "--rate", 0.3)
    calls = len(judge_server.prompts)

    again = cli_json("import", "traces.pb", "--rate", 1)
    assert (again["imported"], again["left_out"]["counted"], len(judge_server.prompts)) == (0, 10, calls)

    # An export that lacks the top spans is of the same runs.
    assert cli_json("import", saved([each for each in spans[:30] if each.parent_span_id]))["imported"] == 0
    assert cli_json("import", saved(spans), "traces.pb", "--rate", 0.3)["imported"] == 10
    assert counted() == 20


@pytest.fixture
def hook():
    with Webhook() as server:
        yield server


def told(serve, hook):
    serve.upkeep()
    assert serve.receiver.pipeline.notifier.catch_up(time.monotonic() + 60)
    return hook.titles


def test_what_serve_saw_is_left_out_and_history_raises_nothing_beside_it(config, hook):
    seen, on_its_way, missed = past(10, 0, seed=1), past(2, 0, seed=2), past(25, 0, BAD, error="boom")
    config |= {
        "sampling": {"rate": 0.2},
        "alarm": {"floor": 0.95, "horizon": 50},
        "notify": [{"url": hook.url}],
    }
    write_config(config)
    with Serve(config) as serve:
        serve.send(seen)
        serve.settle()
        serve.send(on_its_way)
        before = serve.metric("agentlens_evaluations_total")

        # As in Phoenix's exports, the runs have lost their service.
        done = cli_json("import", saved(seen + on_its_way + missed, service=""), "--rate", 1)

        assert (done["imported"], done["left_out"]["counted"], done["judges"][0]["fail"]) == (25, 12, 25)
        assert serve.metric("agentlens_evaluations_total") == before > 0
        serve.settle()
        assert (counted(), told(serve, hook)) == (37, [])
        assert "raised" not in [each["state"] for each in cli_json("alarm")]

        serve.send(past(25, 0, BAD, seed=3, error="boom"))
        serve.settle()
        assert any("Pass rate fell" in title for title in told(serve, hook))


def test_imported_failures_of_the_last_hour_raise_nothing_at_the_next_live_verdict(config, hook):
    config |= {"alarm": {"floor": 0.95, "horizon": 50}, "notify": [{"url": hook.url, "events": ["alarm"]}]}
    write_config(config)
    with Serve(config) as serve:
        cli("import", saved(past(25, 0.01, BAD)))
        serve.send(past(1, 0))
        serve.settle()
        assert told(serve, hook) == []

        serve.send(past(25, 0, BAD))
        serve.settle()
        assert told(serve, hook) == ["Pass rate fell: helpful on shop"]


def test_an_import_that_the_judge_stopped_is_completed_with_a_mended_judge(config, judge_server):
    file = saved(past(8, 2))
    judge_server.script = lambda prompt: Reply("no such model", status=401)

    assert "helpful gave no verdict" in cli("import", file, exit_code=2).stderr

    judge_server.script = fair
    write_config(config | {"judge": config["judge"] | {"model": "openai/another"}})
    assert "takes 8 judge calls" in cli("import", file).stdout
    assert (report("helpful")["judged"], counted(), scalar("SELECT count(*) FROM jobs")) == (8, 8, 0)


def test_one_rate_holds_for_a_judge_with_its_own_also_when_the_import_is_resumed(config, judge_server):
    config |= {"evaluators": ["no_error", judge(rate=0.1), judge("Is off", "off", rate=0)]}
    write_config(config)
    arguments = "import", saved(past(24, 2)), "--rate", 0.5
    stated = cli_json(*arguments, "--dry-run")["calls"]
    judge_server.script = lambda prompt: Reply("no such model", status=401)
    cli(*arguments, exit_code=2)
    judge_server.script, judge_server.requests[:] = fair, []

    shown = cli(*arguments).stdout

    assert f"takes {stated} judge calls" in shown
    assert (report("helpful")["judged"], len(judge_server.requests)) == (stated, stated)
    assert report("helpful")["uncovered_share"] == 0
    assert {each["probability"] for each in open_store(default_store()).results(evaluator="helpful")} == {0.5}


def talk(session, turns, days_ago, ids):
    """Its turns are hours apart, and so would each be idle by themselves."""
    attributes = {"session.id": session}
    return [
        span
        for n in range(turns)
        for span in TraceBuilder(ids).run(
            f"ask{n} of {session}", GOOD, at=n * 7200 - days_ago * DAY, attributes=attributes
        )
    ]


def test_an_interrupted_import_resumes_and_judges_each_conversation_once_and_whole(
    config, judge_server, monkeypatch
):
    config |= {"evaluators": ["no_error", judge(scope="conversation")]}
    write_config(config)
    ids = random.Random(1)
    file = saved([span for n in range(6) for span in talk(f"chat-{n}", 3, 2, ids)])
    monkeypatch.setattr("agentlens_otel.live.importing.history._TRACES_AT_ONCE", 7)
    assert cli_json("import", file, "--dry-run")["calls"] == 6

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("agentlens_otel.live.importing.importer.Import._wait", interrupt)
        assert "goes on from here" in cli("import", file, exit_code=130).stderr
    with Serve(config) as serve:
        serve.settle()
        assert (counted(), judge_server.prompts) == (7, [])
        cli("import", file)

    assert [sorted(set(asked(prompt))) for prompt in judge_server.prompts] == [[0, 1, 2]] * 6
    store = open_store(default_store())
    assert [each["judged"] for each in store.report(until="1d")] == [6, 18]
    assert store.conversation("chat-3")["results"][0]["last_turn"] == 3
    assert scalar("SELECT count(*) FROM open_turns") == 0


def test_a_forgotten_user_does_not_come_back(config):
    write_config(config | {"evaluators": ["no_error"]})
    ada, bo = {"user.id": "ada"}, {"user.id": "bo"}
    cli("import", saved(past(2, 1, attributes=ada)))
    cli("forget", "--user", "ada")

    older = past(2, 1, attributes=ada) + past(3, 2, attributes=ada) + past(4, 3, attributes=bo)
    done = cli_json("import", saved(older + past(1, -0.01, attributes=ada)))

    assert (done["imported"], done["left_out"]["forgotten"]) == (5, 5)
    assert scalar("SELECT count(*) FROM runs WHERE user_id = 'ada'") == 1


def test_runs_whose_sums_outlast_retention_do_not_count_again(config):
    write_config(config | {"evaluators": ["no_error"]})
    cli("import", saved(past(5, 10)))
    with closing(connect(default_store())) as db:
        Retention(db).apply(load_config(None).retention.model_copy(update={"days": 2}), time.time())

    again = cli_json("import", "traces.pb")
    other = cli_json("import", saved(past(3, 10, seed=2), service="desk"))

    assert (again["imported"], again["left_out"]["unknown"], other["imported"], counted()) == (0, 5, 3, 8)


def test_a_rate_of_zero_keeps_runs_from_the_judge_and_a_service_can_be_given(config, judge_server):
    write_config(config | {"sampling": {"rules": [{"when": {"service": "health"}, "rate": 0}]}})

    cli(
        "import", saved(past(3, 1), service="health"), saved(past(2, 2), "b", service=""), "--service", "desk"
    )

    assert Counter(each["service"] for each in cli_json("results", "--evaluator", "helpful")) == {"desk": 2}
    assert (len(judge_server.prompts), counted()) == (2, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jsonl"], "missing.jsonl: No such file"),
        (["traces.pb", "--rate", 10], "--rate is a share from 0 to 1"),
        (["traces.pb", "--rate", "nan"], "--rate is a share from 0 to 1"),
        (["traces.pb"], "no agent runs"),
    ],
)
def test_bad_input_is_named(arguments, message):
    saved([TraceBuilder().span("GET /")])

    assert message in cli("import", *arguments, exit_code=2).stderr
