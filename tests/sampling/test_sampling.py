"""Sampling is a measurement: each stored probability is the true one."""

import math
import random

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.model import Run
from agentlens_otel.sampling.affording import JobCost
from agentlens_otel.sampling.choices import Candidate
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.sampling.randomness import upstream_probability
from agentlens_otel.sampling.sampler import Sampler
from agentlens_otel.store.connect import connect
from agentlens_otel.store.ledger import DAY, Ledger
from tests.support.clock import Clock
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder

PRICE = {"input": 10, "output": 50}


class Traffic:
    """The sampler on a real store, with runs whose ids come from a seed."""

    def __init__(self, job_cost=0.0, **settings):
        self.db, self.clock, self._ids = connect(":memory:"), Clock(), random.Random(7)
        self._settings, self._job_cost = parse_config({"sampling": settings}).sampling, job_cost
        self.restart()

    def restart(self):
        self.sampler = Sampler(
            self._settings, Ledger(self.db), lambda candidate: [JobCost(self._job_cost, 3 * self._job_cost)]
        )

    def arrive(self, count, check_failed=False, **fields):
        ids = [f"{self._ids.getrandbits(128):032x}" for _ in range(count)]
        runs = [Run("request", "answer", trace_id=each, span_id="1", **fields) for each in ids]
        with self.db.transaction():
            return self.sampler.sample(
                [Candidate(run, check_failed, ["judge"]) for run in runs], self.clock(), QueueRoom()
            )

    def judge(self, choices):
        with self.db.transaction():
            for choice in sampled(choices):
                self.sampler.budget.release("judge", choice.reserved_usd, self._job_cost, self.clock())
                Ledger(self.db).book(self.clock(), spent=self._job_cost)


def sampled(choices):
    return [choice for choice in choices if choice.decision == "sampled"]


def assert_weights_recover(choices):
    """The sum of 1/p over sampled runs estimates all runs, within four standard errors."""
    error = math.sqrt(sum((1 - choice.probability) / choice.probability for choice in choices))
    assert sum(1 / choice.probability for choice in sampled(choices)) == pytest.approx(
        len(choices), abs=4 * error
    )


def test_a_fixed_rate():
    choices = Traffic(rate=0.05).arrive(10_000).choices

    assert {choice.probability for choice in choices} == {0.05}
    assert_weights_recover(choices)


def test_pacing_judges_all_of_a_rare_agent_and_ten_a_minute_of_a_busy_one():
    traffic, busy, rare = Traffic(), [], []
    for second in range(1800):
        busy += traffic.arrive(10, agent="busy").choices
        rare += traffic.arrive(int(second % 20 == 0), agent="rare").choices
        traffic.clock.advance(1)

    assert {choice.probability for choice in rare} == {1}
    assert len(sampled(busy[3000:])) / 25 == pytest.approx(10, rel=0.2)
    assert_weights_recover(busy)


@pytest.mark.parametrize(
    ("when", "matching", "other"),
    [
        ({"service": ["cart", "checkout"]}, {"service": "checkout"}, {"service": "search"}),
        ({"agent": "refunds"}, {"agent": "refunds"}, {}),
        ({"model": "small"}, {"model": "small"}, {"model": "large"}),
        (
            {"attributes": {"user.tier": 1}},
            {"attributes": {"user.tier": "1"}},
            {"attributes": {"user.tier": 2}},
        ),
        ({"error": True}, {"span_errors": ["tool: timeout"]}, {}),
        ({"check_failed": True}, {"check_failed": True}, {}),
        ({"min_latency": 2}, {"start_ns": 0, "end_ns": 2 * 10**9}, {"start_ns": 1, "end_ns": 2 * 10**9}),
        ({"min_tokens": 100}, {"input_tokens": 90, "output_tokens": 10}, {"input_tokens": 99}),
        ({"service": "a", "agent": "b"}, {"service": "a", "agent": "b"}, {"service": "a"}),
    ],
)
def test_the_first_rule_that_matches_wins(when, matching, other):
    traffic = Traffic(rate=0.01, rules=[{"when": when, "rate": 0.5}, {"when": when, "rate": 1}])

    assert [traffic.arrive(1, **run).choices[0].probability for run in (matching, other)] == [0.5, 0.01]


@pytest.mark.parametrize("times_expected", [10, 100])
def test_a_day_of_heavy_traffic_stays_within_budget_and_judges_in_its_last_hour(times_expected):
    # $5 pays for 1,440 jobs: one run a minute.
    traffic = Traffic(job_cost=5 / 1440, rate=1, budget_usd_per_day=5)
    by_hour, uncovered = [[] for _ in range(24)], 0
    for minute in range(1440):
        if minute == 700:
            traffic.restart()
        choices, dry = traffic.arrive(times_expected)
        traffic.judge(choices)
        by_hour[minute // 60] += choices
        uncovered += dry
        traffic.clock.advance(60 if minute < 1439 else 0)

    assert 4.5 < Ledger(traffic.db).balance(traffic.clock()).spent_today <= 5
    assert all(len(sampled(choices)) >= 25 for choices in by_hour)
    assert uncovered == 0
    assert_weights_recover([choice for choices in by_hour for choice in choices])


def test_min_rate_holds_while_money_lasts_and_the_rest_of_the_day_is_uncovered():
    traffic = Traffic(job_cost=0.01, rate=1, min_rate=0.5, budget_usd_per_day=1)
    choices, uncovered = [], 0
    for _ in range(144):
        batch = traffic.arrive(10)
        traffic.judge(batch.choices)
        choices += batch.choices
        uncovered += batch.uncovered_seconds
        traffic.clock.advance(600)

    assert min(choice.probability for choice in sampled(choices)) == 0.5
    assert 95 <= len(sampled(choices)) <= 100
    assert {choice.decision for choice in choices[-500:]} == {"over_budget"}
    assert 0.8 * DAY < uncovered < 0.9 * DAY
    assert sampled(traffic.arrive(10).choices), "the next day has new money"


def test_jobs_that_are_not_finished_hold_their_reservation():
    traffic = Traffic(job_cost=0.1, rate=1, min_rate=1, budget_usd_per_day=1)

    assert len(sampled(traffic.arrive(5).choices + traffic.arrive(5).choices)) == 3


@pytest.mark.parametrize(
    ("trace_state", "probability"),
    [
        ("", None),
        ("ot=th:0", 1),
        ("ot=th:c", 0.25),
        ("a=b,ot=rv:00000000000001;th:8", 0.5),
        ("not=th:8", None),
    ],
)
def test_upstream_probability(trace_state, probability):
    assert upstream_probability(trace_state) == probability


def test_judging_all_suspicious_runs_does_not_make_the_agent_look_worse(judge_server):
    judge_server.script = lambda prompt: (
        '{"reasoning": "", "verdict": "%s"}' % ("fail" if "Oops" in prompt else "pass")
    )
    settings = {
        "judge": judge_server.settings,
        "evaluators": ["no_error", {"llm_pass_fail": "Helps"}],
        "sampling": {"rate": 0.25, "rules": [{"when": {"check_failed": True}, "rate": 1}]},
    }
    with Serve(settings) as serve:
        serve.send([span for _ in range(400) for span in TraceBuilder().run(trace_state="ot=th:8")])
        serve.send([span for _ in range(40) for span in TraceBuilder().run(answer="Oops", error="crashed")])
        serve.settle()

        def total(name, evaluator):
            return [serve.metric(name, evaluator=evaluator, outcome=outcome) for outcome in ("pass", "fail")]

        kept = serve.metric("agentlens_runs_total", decision="sampled") - 40
        assert total("agentlens_evaluations_weighted_total", "no_error") == [400, 40]
        assert total("agentlens_evaluations_total", "llm_pass_fail") == [kept, 40]
        assert total("agentlens_evaluations_weighted_total", "llm_pass_fail") == [8 * kept, 40]
        assert (
            serve.metric("agentlens_evaluation_score_weighted_total", evaluator="llm_pass_fail") == 8 * kept
        )
        assert serve.metric("agentlens_runs_total", decision="unsampled") == 400 - kept
        assert {(each.outcome, each.probability) for each in serve.results()} == {
            ("pass", 0.125),
            ("fail", 1),
        }


def test_a_budget_is_kept_across_a_restart(judge_server):
    settings = {
        "judge": judge_server.settings | {"price": PRICE},
        "evaluators": [{"llm_pass_fail": {"criteria": "Helps", "max_tokens": 20}}],
        "sampling": {"rate": 1, "min_rate": 1, "budget_usd_per_day": 0.03},
    }
    clock = Clock()
    for start in range(2):
        with Serve(settings, clock) as serve:
            for number in range(12):
                serve.send(TraceBuilder().run(f"Request {start} {number}"))
                serve.settle()
            spent, refused = (
                sum(each.cost_usd for each in serve.results()),
                serve.metric("agentlens_runs_total", decision="over_budget"),
            )

    assert 0.015 < spent <= 0.03
    assert refused >= 9


def test_a_budget_asks_for_a_price_that_is_not_known(judge_server):
    settings = {"judge": judge_server.settings, "sampling": {"budget_usd_per_day": 5}}

    with (
        pytest.raises(ValueError, match=r"needs the price of openai/scripted: set judge\.price"),
        Serve(settings),
    ):
        pass


def test_short_money_thins_the_dear_judge_and_leaves_the_cheap_one_every_run():
    db, clock, ids = connect(":memory:"), Clock(), random.Random(3)
    usd = {"cheap": 0.0001, "dear": 0.05}
    settings = parse_config({"sampling": {"rate": 0.5, "budget_usd_per_day": 5}}).sampling
    sampler = Sampler(
        settings,
        Ledger(db),
        lambda one: [JobCost(usd[name], 2 * usd[name]) for name in one.judges],
        {"cheap": 1},
    )
    choices = []
    for _ in range(24 * 12):
        runs = [Run("request", "answer", trace_id=ids.randbytes(16).hex(), span_id="1") for _ in range(20)]
        with db.transaction():
            batch = sampler.sample(
                [Candidate(run, False, [*usd]) for run in runs], clock(), QueueRoom()
            ).choices
            for chance in (each for choice in batch for each in sampled(choice.samples.values())):
                [name] = chance.judges
                sampler.budget.release(name, sum(chance.reserved_usd), usd[name], clock())
                Ledger(db).book(clock(), spent=usd[name])
        choices += batch
        clock.advance(299)

    assert {choice.samples["cheap"].probability for choice in choices} == {1}
    assert 4.5 < Ledger(db).balance(clock()).spent_today <= 5
    assert max(choice.shared.probability for choice in choices[1000:]) < 0.1
