"""Traffic of known quality, a judge that knows it, and the report on both."""

import json
import random
import re
from pathlib import Path

from tests.support.judged_store import cli_json, verdict
from tests.support.traces import TraceBuilder

GOOD, BAD = "zgood", "zbad"


def fair(prompt):
    return verdict(GOOD in prompt)


def judge(criteria="Helps", name="helpful", **more):
    return {"llm_pass_fail": {"name": name, "criteria": criteria, **more}}


def runs(count, answer, seed=None, *, distinct=False, **top):
    """With a seed, the same runs are sampled every time."""
    ids, spans = random.Random(seed), []
    for _ in range(count):
        builder = TraceBuilder(ids)
        spans += builder.run(f"Refund order {builder.id if distinct else ''}", answer, **top)
    return spans


def write_config(settings):
    Path("agentlens.yaml").write_text(json.dumps(settings))


def report(name, *options):
    """The entry of the newest version."""
    return next(
        each for each in cli_json("report", "--since", "2020-01-01", *options) if each["evaluator"] == name
    )


def holds(rate, truth):
    return rate["low"] <= truth <= rate["high"]


def turn(session, number, answer=GOOD, ids=None, **top):
    """One turn in a trace of its own, with no history in its spans."""
    attributes = {"session.id": session} | top.pop("attributes", {})
    return TraceBuilder(ids).run(
        f"ask{number} of {session}", answer, at=60 * number, attributes=attributes, **top
    )


def asked(prompt):
    """The numbers of the turns in a prompt, in its order."""
    return [int(number) for number in re.findall(r"ask(\d+) of", prompt)]
