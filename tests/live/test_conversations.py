"""A conversation is judged whole, once it is idle."""

import random
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from agentlens_otel import JudgeSpanProcessor, evaluator
from tests.support.judged_store import cli, cli_json, verdict
from tests.support.live import BAD, GOOD, asked, holds, judge, report, turn, write_config
from tests.support.pages import ServeWithPages as Serve
from tests.support.postgres import default_store
from tests.support.serve import ServeProcess
from tests.support.traces import AGENT, TraceBuilder, chat
from tests.support.waiting import eventually

WHOLE = judge("Never goes wrong", "whole", scope="conversation")


@pytest.fixture
def settings(settings, judge_server):
    judge_server.script = lambda prompt: verdict(BAD not in prompt)
    return settings | {"evaluators": [WHOLE], "blame": False}


def say(serve, *turns):
    serve.send([span for spans in turns for span in spans])
    serve.settle()


def go_idle(serve):
    serve.advance(900)
    serve.finish()


def outcomes(serve):
    return [(each.outcome, each.probability) for each in serve.results("whole")]


def test_turns_from_two_replicas_and_a_restart_are_judged_once_in_their_own_order(settings, judge_server):
    with Serve(settings) as one, Serve(settings, one.clock) as other:
        say(one, last := turn("a", 3))
        say(other, turn("a", 1, BAD))
    with Serve(settings, one.clock) as serve:
        say(serve, turn("a", 2))
        serve.advance(800)
        assert (serve.results(), serve.metric("agentlens_conversations_open")) == ([], 1)
        go_idle(serve)
        assert serve.receiver.store.db.query("SELECT 1 FROM open_turns") == []

    [result], [prompt] = cli_json("results"), judge_server.prompts
    assert (asked(prompt), prompt.count("get_order")) == ([1, 2, 3], 3)
    assert (result["scope"], result["outcome"], result["session_id"]) == ("conversation", "fail", "a")
    assert (result["trace_id"], result["span_id"]) == (last[2].trace_id.hex(), last[2].span_id.hex())
    assert (report("whole")["scope"], report("whole")["of"]) == ("conversation", "conversations received")


def test_an_id_is_one_conversation_only_within_its_service_and_no_id_is_a_conversation_of_one(settings):
    with Serve(settings) as serve:
        say(serve, TraceBuilder().run(answer=GOOD), TraceBuilder().run(answer=BAD))
        assert sorted(outcomes(serve)) == [("fail", 1), ("pass", 1)]
        serve.send(turn("a", 1), service="shop")
        serve.send(turn("a", 2), service="bank")
        serve.settle()
        go_idle(serve)

        assert len(outcomes(serve)) == 4


@pytest.mark.parametrize("cause", ["rule", "thumb", "late thumb"])
def test_a_rule_or_a_thumb_on_one_turn_gets_all_of_it_judged(settings, judge_server, cause):
    rules = [{"when": {"error": True}, "rate": 1}] if cause == "rule" else []
    with Serve(settings | {"sampling": {"rate": 1e-9, "rules": rules}}) as serve:
        say(serve, turn("a", 1), marked := turn("a", 2, error="crashed"), turn("a", 3), turn("b", 4))
        serve.advance(700 if cause == "late thumb" else 0)
        serve.receiver.ingest.make_room()
        if cause != "rule":
            serve.feedback(marked[0].trace_id.hex(), "down")
            serve.advance(1)
        go_idle(serve)

        assert outcomes(serve) == [("pass", 1 if cause == "rule" else None)]
    assert [*map(asked, judge_server.prompts)] == [[1, 2, 3]]


def test_one_that_resumes_is_judged_again_and_only_the_report_takes_the_first_verdict_back(
    settings, judge_server
):
    with Serve(settings) as serve:
        for number, answer in ((1, GOOD), (3, BAD), (2, GOOD)):
            say(serve, turn("a", number, answer))
            go_idle(serve)

        assert outcomes(serve) == [("pass", None), ("fail", 1)]
        counted = [serve.metric("agentlens_evaluations_total", outcome=each) for each in ("pass", "fail")]
    assert [*map(asked, judge_server.prompts)] == [[1], [1, 3], [1, 2, 3]]
    assert (report("whole")["judged"], report("whole")["judge_rate"]["estimate"], counted) == (1, 0, [1, 0])


def seen_by_a_function(seen):
    def whole(conversation):
        seen.append(([run.input.split()[0] for run in conversation.runs], conversation.partial))
        return True

    return evaluator(whole, scope="conversation", register=False, version="1")


def test_one_that_resumes_after_its_turns_are_gone_is_partial():
    seen, sampling = [], {"rate": 1e-9, "rules": [{"when": {"error": True}, "rate": 1}]}
    with Serve({"evaluators": [seen_by_a_function(seen)], "sampling": sampling}) as serve:
        for spans in (turn("a", 1), turn("a", 2, error="crashed")):
            say(serve, spans)
            go_idle(serve)

    assert seen == [(["ask2"], True)]


def test_an_id_that_never_ends_is_judged_in_parts():
    seen = []
    with Serve({"evaluators": [seen_by_a_function(seen)], "limits": {"conversation_turns": 2}}) as serve:
        for number in range(5):
            say(serve, turn("a", number))

        assert seen == [(["ask0", "ask1"], False), (["ask2", "ask3"], True)]


def test_open_conversations_stay_within_their_limit(settings, caplog):
    with Serve(settings | {"limits": {"conversations_mb": 0.005}}) as serve:
        say(serve, *(turn(f"s{number}", 1) for number in range(10)))
        serve.upkeep()
        serve.settle()

        assert serve.receiver.store.conversations.usage()[1] <= 0.005 * 2**20
        assert 0 < len(outcomes(serve)) < 10
    assert "limits.conversations_mb" in caplog.text


def test_waiting_turns_are_masked_and_reached_by_forget(settings, judge_server):
    with Serve(settings | {"redact": {"presets": ["email"]}}) as serve:
        say(serve, turn("a", 1, "ann@example.com", attributes={"user.id": "ann"}), turn("b", 2))
        assert "ann@" not in str(serve.receiver.store.db.query("SELECT * FROM open_turns"))
        cli("forget", "--user", "ann", "--no-compact")
        go_idle(serve)

    assert [*map(asked, judge_server.prompts)] == [[2]]


def test_a_kept_conversation_stays_whole_for_rejudge_and_then_goes_whole(settings, judge_server):
    with Serve(settings | {"retention": {"days": 1}, "assembly": {"conversation_idle": 40_000}}) as serve:
        for number in range(1, 4):
            say(serve, turn("a", number))
            serve.advance(35_000)
        serve.advance(6000)
        serve.finish()
        serve.upkeep()

        write_config(settings | {"evaluators": [judge("Stays right", "whole", scope="conversation")]})
        assert [each["pass"] for each in cli_json("rejudge")] == [1]
        assert [*map(asked, judge_server.prompts)] == [[1, 2, 3]] * 2

        serve.advance(86400)
        serve.upkeep()
        assert serve.receiver.store.db.query("SELECT 1 FROM runs") == []


def test_a_judge_of_runs_gets_the_earlier_turns_that_the_spans_lack(settings, judge_server):
    with Serve(settings | {"evaluators": [judge()]}) as serve:
        for spans in (turn("a", 1), turn("b", 2), turn("a", 3)):
            say(serve, spans)

    assert [*map(asked, judge_server.prompts)] == [[1], [2], [1, 3]]


def test_a_flush_judges_what_there_is_and_a_shutdown_leaves_it_open(settings, judge_server):
    settings |= {"sampling": {"rate": 1}, "store": default_store()}
    for numbers, flush in (([1], False), ([2], True), ([3], True)):
        provider = TracerProvider()
        provider.add_span_processor(JudgeSpanProcessor.from_config(settings))
        tracer = provider.get_tracer("shop")
        for number in numbers:
            with tracer.start_as_current_span("invoke_agent", attributes=AGENT | {"session.id": "a"}):
                tracer.start_span("chat", attributes=chat(f"ask{number} of a", GOOD)).end()
        assert not flush or provider.force_flush(120_000)
        provider.shutdown()

    assert [*map(asked, judge_server.prompts)] == [[1, 2], [1, 2, 3]]
    assert report("whole")["judged"] == 1


def test_at_40_percent_every_judged_conversation_is_whole_and_the_range_holds_the_truth():
    """Long conversations fail more often and meet the rule more often, so a plain mean would be off."""
    ids, whole, truth = random.Random(11), [], {}

    def ends_well(conversation):
        whole.append(len(conversation.runs) == int(conversation.session_id.split("-")[0]))
        return all(run.output == GOOD for run in conversation.runs)

    judged = evaluator(ends_well, name="whole", scope="conversation", register=False, version="1")
    sampling = {"rate": 0.4, "rules": [{"when": {"error": True}, "rate": 1}]}
    with Serve({"evaluators": [judged], "sampling": sampling, "review": {"spot_check": 0}}) as serve:
        for service in (f"repeat{number}" for number in range(40)):
            spans, good = [], 0
            for number in range(30):
                answers = [GOOD if ids.random() < 0.85 else BAD for _ in range(ids.choice([1, 2, 4]))]
                good += BAD not in answers
                for place, answer in enumerate(answers):
                    error = "crashed" if answer == BAD and ids.random() < 0.5 else None
                    spans += turn(f"{len(answers)}-{number}", place, answer, ids, error=error)
            serve.send(spans, service=service)
            truth[service] = good / 30
        serve.settle()
        go_idle(serve)

    services = report("whole")["services"]
    assert len(whole) > 500
    assert all(whole)
    assert sum(holds(each["judge_rate"], truth[each["service"]]) for each in services) >= 37
    assert report("whole")["judge_rate"]["estimate"] == pytest.approx(sum(truth.values()) / 40, abs=0.03)


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_kill_in_the_middle_loses_no_conversation_and_judges_none_twice(engine, request):
    store = request.getfixturevalue("postgres_url") if engine == "postgres" else "store.db"
    Path("whole_check.py").write_text(
        "from agentlens_otel import evaluator\n"
        "@evaluator(scope='conversation')\n"
        "def whole(conversation): return len(conversation.runs) == 3 and not conversation.partial\n"
    )
    settings = {"store": store, "imports": "whole_check", "evaluators": ["whole"]}
    with ServeProcess(settings) as serve:
        for number in range(3):
            serve.send([span for name in range(60) for span in turn(f"s{name}", number)])
            if number == 1:
                eventually(lambda: serve.metric("agentlens_conversations_open"))
                serve.kill()
                serve.start()
        eventually(lambda: not serve.metric("agentlens_traces_open"))
        serve.rewrite_config({"assembly": {"settle": 0.1, "conversation_idle": 0}})
        eventually(serve.results)
        serve.kill()
        serve.start()
        eventually(
            lambda: not serve.metric("agentlens_conversations_open") + serve.metric("agentlens_jobs_pending")
        )

        assert outcomes(serve) == [("pass", 1)] * 60
