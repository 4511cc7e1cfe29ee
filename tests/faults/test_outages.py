"""The judge or the backend is away for long: spans keep coming in, and everything catches up."""

import socket
import time

import pytest

from tests.support.scripted_judge import Reply, approve
from tests.support.serve import Serve
from tests.support.traces import distinct_runs
from tests.support.waiting import eventually

RUBRIC = [{"llm_rubric": "Helps"}]


def pass_time_until(serve, condition, step=61):
    eventually(lambda: serve.clock.advance(step) or condition())


def judge_settings(judge, **more):
    return {"judge": judge | {"max_age": 1e9}, "evaluators": RUBRIC} | more


@pytest.mark.parametrize(
    ("reply", "error_type"),
    [
        pytest.param(Reply(status=500), "server_error", id="failing"),
        pytest.param(Reply(status=429, headers={"Retry-After": 30}), "rate_limit", id="rate-limiting"),
        pytest.param(Reply(status=429, headers={"Retry-After": 10**8}), "rate_limit", id="asking for years"),
        pytest.param(None, "timeout", id="hanging"),
    ],
)
def test_a_judge_in_trouble(judge_server, mended, reply, error_type):
    judge_server.script = lambda prompt: reply or (mended.wait() and approve(prompt))
    settings = judge_settings(judge_server.settings | {"timeout": 1}, limits={"pending_jobs": 4})
    with Serve(settings) as serve:
        serve.send(distinct_runs(4))
        pass_time_until(
            serve, lambda: serve.metric("agentlens_judge_errors_total", error_type=error_type) > 4
        )
        serve.send(distinct_runs(2))
        serve.advance(11)

        assert serve.metric("agentlens_runs_total", decision="shed") == 2
        assert (serve.metric("agentlens_jobs_pending"), serve.results()) == (4, [])

        judge_server.script = approve
        pass_time_until(serve, lambda: len(serve.results()) == 4)
        assert {result.outcome for result in serve.results()} == {"pass"}


def test_a_judge_that_is_down_and_comes_back_after_a_restart(judge_server):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        down = {"api_base": f"http://127.0.0.1:{unanswered.getsockname()[1]}/v1"}
        with Serve(judge_settings(judge_server.settings | down)) as serve:
            serve.send(distinct_runs(3))
            pass_time_until(
                serve, lambda: serve.metric("agentlens_judge_errors_total", error_type="connection")
            )

    with Serve(judge_settings(judge_server.settings), serve.clock) as serve:
        pass_time_until(serve, lambda: len(serve.results()) == 3)
        assert {result.outcome for result in serve.results()} == {"pass"}


@pytest.mark.parametrize(
    ("evaluator", "replies"),
    [
        pytest.param({"llm_checklist": {"criteria": ["Is polite", "Is brief"]}}, [None, 429], id="checklist"),
        pytest.param(
            {"llm_panel": {"criteria": "Helps", "models": ["openai/scripted", "openai/other"]}},
            [None, 429],
            id="panel",
        ),
        pytest.param(RUBRIC[0], ["no JSON here", 429], id="asking again"),
    ],
)
def test_calls_paid_for_before_the_judge_turned_busy_are_charged(judge_server, evaluator, replies):
    script = iter([Reply(status=reply) if reply == 429 else reply for reply in replies])
    judge_server.script = lambda prompt: next(script, None) or approve(prompt)
    judge = judge_server.settings | {"params": {"input_cost_per_token": 0.01, "output_cost_per_token": 0}}
    with Serve(judge_settings(judge, evaluators=[evaluator])) as serve:
        serve.send(distinct_runs(1))
        pass_time_until(serve, lambda: serve.metric("agentlens_evaluations_total", outcome="pass"), step=5)

        assert serve.metric("agentlens_judge_calls_total") == 2
        assert serve.metric("agentlens_judge_cost_usd_total") == pytest.approx(2)
        assert serve.receiver.store.db.scalar("SELECT sum(spent_usd) FROM spending") == pytest.approx(2)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_backend_that_is_down_fills_the_outbox_and_then_senders_are_refused(backend, protocol):
    backend.status = lambda *_: 503
    endpoint = backend.listen_for_grpc() if protocol == "grpc" else backend.url
    export = {"endpoint": endpoint, "protocol": protocol, "forward": True}
    with Serve({"evaluators": [], "export": export, "limits": {"outbox_mb": 0.05}}) as serve:
        accepted = []
        while (response := serve.post_spans(spans := distinct_runs(5))).status == 200:
            accepted += spans
            assert len(accepted) < 1000
        assert (response.status, b"limits.outbox_mb" in response.body) == (503, True)
        serve.settle()
        assert serve.metric("agentlens_export_failures_total", signal="traces")

        backend.status = lambda *_: 200
        pass_time_until(serve, lambda: not serve.receiver.store.outbox.backlog()[0])

        assert sorted(span.span_id for span in backend.spans()) == sorted(s.span_id.hex() for s in accepted)
        eventually(lambda: serve.post_spans(spans).status == 200)


def test_without_forwarding_the_oldest_unsent_results_give_way(backend):
    backend.status = lambda *_: 503
    settings = {
        "evaluators": ["no_error"],
        "export": {"endpoint": backend.url},
        "limits": {"outbox_mb": 0.01},
    }
    with Serve(settings) as serve:
        serve.send(distinct_runs(50))
        serve.settle()
        assert serve.receiver.pipeline.catch_up(time.monotonic() + 60)

        eventually(lambda: serve.metric("agentlens_export_dropped_total", signal="backlog"))
        assert 0 < serve.receiver.store.outbox.backlog()[1] <= 0.01 * 2**20
        assert len(serve.results()) == 50


def test_a_batch_that_is_being_halved_stays_leased(backend):
    with Serve({"evaluators": ["no_error"], "export": {"endpoint": backend.url}}) as serve:
        taken_by_another = []

        def slowly_refuse_batches(signal, request):
            if signal != "traces":
                return 200
            serve.clock.advance(9)
            taken_by_another.extend(serve.receiver.store.outbox.take("traces", serve.clock()))
            return 413 if len(request.resource_spans) > 1 else 200

        backend.status = slowly_refuse_batches
        serve.send(distinct_runs(4))
        serve.settle()

        assert (len(backend.spans("evaluate")), taken_by_another) == (4, [])


def test_a_exporter_that_outlives_its_lease_removes_nothing_newer():
    with Serve({"evaluators": []}) as serve:
        outbox = serve.receiver.store.outbox
        outbox.put("traces", [("", b"first")], 0)
        slow, quick = outbox.take("traces", 0), outbox.take("traces", 60)
        outbox.remove(list(quick))
        outbox.put("traces", [("", b"second")], 60)

        outbox.remove(list(slow))

        assert list(outbox.take("traces", 60).values()) == [b"second"]
