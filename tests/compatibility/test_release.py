"""Programs written against the release keep working, and the stores that it made open whole."""

import json

import pytest

from tests.compatibility import surface
from tests.support.judged_store import cli, cli_json
from tests.support.live import fair, judge, report, write_config
from tests.support.postgres import default_store
from tests.support.serve import Serve
from tests.support.traces import TOOL, TraceBuilder, otlp_request
from tests.support.waiting import eventually

FILL = """
import json, sys, time
from agentlens_otel.store.marks import Marks
from tests.support.clock import Clock
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder

def send(serve, good, bad):
    serve.send([span for _ in range(good) for span in TraceBuilder().run(answer="zgood")])
    serve.send([span for _ in range(bad) for span in TraceBuilder().run(answer="zbad", error="crashed")])

settings = json.loads(sys.argv[1])
with Serve(settings, Clock(time.time() - 40 * 86400)) as serve:
    send(serve, 0, 10)
    serve.settle()
    Marks(serve.receiver.store.db).add("dataset", {(each.trace_id, each.span_id) for each in serve.results()})
    send(serve, 10, 0)
    serve.settle()
    serve.clock.advance(40 * 86400 - 100)
    send(serve, 18, 2)
    serve.settle()
    assert serve.receiver.pipeline.retention.catch_up(time.monotonic() + 60)
# Without a model, these jobs stay queued.
with Serve(settings | {"judge": {}}, serve.clock) as serve:
    send(serve, 9, 1)
    serve.advance(11)
"""
ONE_RUN = """
import sys
from agentlens_otel import Faithfulness, MockLLM
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder

judge = Faithfulness(client=MockLLM(['{"reasoning": "Fine.", "score": 5}']))
with Serve({"store": sys.argv[1], "evaluators": [judge]}) as serve:
    serve.send(TraceBuilder().run())
    serve.settle()
"""
SPOOL = """
import json, sys
from tests.support.serve import PROTOBUF, Serve

with Serve(json.loads(sys.argv[1])) as serve:
    assert serve.request("POST", "/v1/traces", bytes.fromhex(sys.argv[2]), PROTOBUF).status == 200
"""
REPORT = "from agentlens_otel.cli import main; main(['report', '--json', '--since', '2020-01-01'])"


def test_all_that_a_program_could_rely_on_is_still_there(run_released):
    released = json.loads(
        run_released("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", surface.__file__)
    )

    assert len(released) > 1000
    assert set(released) - set(surface.surface()) == set()


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_released_store_keeps_its_rates_and_jobs_and_can_be_rejudged(
    engine, request, run_released, judge_server
):
    judge_server.script = fair
    store = request.getfixturevalue("postgres_url") if engine == "postgres" else default_store()
    old = judge(name="old", when={"check_failed": True})
    settings = {"judge": judge_server.settings, "evaluators": ["no_error", old], "store": store}
    run_released(FILL, json.dumps(settings))
    write_config(settings)
    before = {each["version"]: each for each in json.loads(run_released(REPORT))}

    after = {each["version"]: each for each in cli_json("report", "--since", "2020-01-01")}
    assert len(before) == 2
    for version, figures in before.items():
        assert (after[version]["judged"], after[version]["judge_rate"]) == (
            figures["judged"],
            figures["judge_rate"],
        )
    assert len(cli_json("results")) == 10 * 2 + 30 + 2
    [crashes] = cli_json("problems", "--evaluator", "no_error")
    assert (crashes["name"], crashes["count"]) == ("the run failed: crashed", 13)

    with Serve(settings) as serve:
        serve.finish()
        assert len(serve.results("old")) == 13
    write_config(settings | {"evaluators": ["no_error", judge()]})
    cli_json("rejudge")
    assert (report("helpful")["judged"], report("helpful")["judge_rate"]["estimate"]) == (30, 0.9)


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_spans_that_the_release_spooled_are_finished_or_forgotten(engine, request, run_released):
    store = request.getfixturevalue("postgres_url") if engine == "postgres" else default_store()
    settings = {"evaluators": ["no_error"], "store": store}
    half, whole = TraceBuilder(), TraceBuilder()
    *children, top = half.run()
    spooled = [*children, *whole.run(), *TraceBuilder().run(attributes={"user.id": "leaving"})]
    run_released(SPOOL, json.dumps(settings), otlp_request(spooled).SerializeToString().hex())
    write_config(settings)
    # Its trace grows large enough to have sections, which the parts of the release have not.
    large = half.span("execute_tool get_order", top, TOOL | {"gen_ai.tool.call.result": "row " * 300_000})

    assert cli_json("forget", "--user", "leaving")["spooled_traces"] == 1
    with Serve(settings) as serve:
        serve.send([*children, large, top])
        serve.settle()

        runs = [serve.receiver.store.results.run((r.trace_id, r.span_id)).run for r in serve.results()]
        assert {run.trace_id: (len(run.tools), run.output, run.incomplete) for run in runs} == {
            half.id: (2, "Your refund is on its way.", False),
            whole.id: (1, "Your refund is on its way.", False),
        }
        assert serve.metric("agentlens_spans_duplicate_total") == 2


def test_released_runs_whose_chance_is_unknown_give_no_rate(run_released, judge_server):
    judge_server.script = fair
    settings = {
        "judge": judge_server.settings,
        "evaluators": [judge(when={"error": True})],
        "store": default_store(),
    }
    run_released(FILL, json.dumps(settings))
    write_config(settings | {"evaluators": [judge(name="new")]})

    done = cli("rejudge", "--json")

    assert [(each["pass"], each["fail"]) for each in json.loads(done.stdout)] == [(0, 0)]
    assert "stored without their chance of being sampled" in done.stderr


def test_the_first_start_says_what_changed_and_which_calls_are_new(run_released, judge_server, caplog):
    settings = {"judge": judge_server.settings, "store": default_store()}
    run_released(ONE_RUN, settings["store"])
    write_config(settings)
    cli_json("rejudge", "--evaluator", "faithfulness")

    said = []
    for _ in range(2):
        caplog.clear()
        with Serve(settings | {"problems": False}) as serve:
            serve.upkeep()
            if not said:
                eventually(lambda: "new version" in caplog.text)
        said.append(caplog.text)

    assert all(part in said[0] for part in ("agentlens-otel rejudge", "`task_completion`", "`blame: false`"))
    assert "problems" not in said[0]
    assert "new version" not in said[1]


TWO_RELEASES = """
import json, sys
from tests.support.serve import Serve
from tests.support.traces import TOOL, TraceBuilder

with Serve(json.loads(sys.argv[1])) as serve:
    for release, wrong in (("1", 0), ("2", 20)):
        spans, prices = [], [("price", "zbad")] * wrong + [("price", "zgood")] * (30 - wrong)
        for tool, answer in prices + [("find", "zgood")] * 40:
            builder = TraceBuilder()
            _, model, agent = builder.run(answer=answer)
            spans += [builder.span("execute_tool", agent, TOOL | {"gen_ai.tool.name": tool}), model, agent]
        serve.send(spans, resource={"service.version": release})
        serve.settle()
"""


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_released_store_says_which_tool_changed(engine, request, run_released):
    store = request.getfixturevalue("postgres_url") if engine == "postgres" else default_store()
    settings = {"evaluators": [{"contains": "zgood"}], "sampling": {"rate": 1}, "store": store}
    run_released(TWO_RELEASES, json.dumps(settings))
    write_config(settings)

    first = cli_json("changes")["findings"][0]

    assert (first["factor"], first["value"], first["before"]) == ("tool", "price", 1)
    assert first["after"] == pytest.approx(1 / 3)
