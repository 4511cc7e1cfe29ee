"""How often `tune` adopts a change that is no gain, and whether the corrected rate holds afterwards.

    python -m benchmarks.tuning [TRIALS]

Each trial fills a store with judged runs, and then uses the real commands: `review export`, `review import`,
`tune`, `rejudge` and `report`. Only the model is simulated. It learns the labels that it is tuned on by
heart, which is the worst case: every change is kept and tested.
"""

import json
import random
import re
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import yaml

from agentlens_otel.config import load_config
from agentlens_otel.datasets.halves import is_held_out
from agentlens_otel.evaluators.llm.client import LLMResponse
from agentlens_otel.evaluators.llm.litellm_client import LiteLLMClient
from agentlens_otel.review.judges import configured_judge
from agentlens_otel.trust.intervals import proportion
from tests.support.judged_store import JudgedStore, cli, cli_json, label_some, read_rows, verdict
from tests.support.live import judge, write_config

GOOD_SHARE = 0.7
GUIDELINE = "Mind the simulated rule."


class Errors(NamedTuple):
    """The shares of bad runs that a judge passes, and of good runs that it fails."""

    false_pass: float
    false_fail: float


class Scenario(NamedTuple):
    name: str
    old: Errors
    new: Errors
    checks_rate: bool = False


# In the first two, both judges are wrong on the same share of all runs.
NO_GAIN = Scenario("no gain: other mistakes, as many", Errors(0.3, 0.15), Errors(0.3, 0.15))
LENIENT = Scenario("no gain: merely more lenient", Errors(0.15, 0.2), Errors(0.5, 0.05))
GAIN = Scenario("a gain of 10 points", Errors(0.6, 0.05), Errors(0.8 / 3, 0.05), checks_rate=True)


def simulate(scenario, seed, *, runs=200, labels=100):
    """Gives whether `tune` said to adopt, and whether the new version's corrected interval held the truth."""
    chance, learnt = random.Random(f"{scenario.name} {seed}"), set()
    is_good = [chance.random() < GOOD_SHARE for _ in range(runs)]
    old, new = (
        [good != (chance.random() < errors[good]) for good in is_good]
        for errors in (scenario.old, scenario.new)
    )

    async def model(_client, request, _window):
        prompt = request.last_user_message
        if '"guidelines"' in prompt:
            return LLMResponse(json.dumps({"guidelines": [GUIDELINE]}), model="simulated")
        number = int(re.search(r"Run (\d+)\.", prompt)[1])
        verdicts = old if GUIDELINE not in prompt else is_good if number in learnt else new
        return LLMResponse(verdict(verdicts[number]), model="simulated")

    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.object(LiteLLMClient, "acomplete", model),
    ):
        settings = {
            "judge": {"model": "openai/simulated"},
            "store": "trial.db",
            "problems": False,
            "blame": False,
        }
        write_config(settings | {"evaluators": [judge(name="polite")]})
        stored = _fill(old, chance)
        label_some(labels, lambda row: is_good[int(row["output"][4:-1])])
        labelled = {int(row["output"][4:-1]) for row in read_rows()}
        learnt |= {number for number in labelled if not is_held_out(stored[number].run)}
        tuned = cli_json("tune")
        if not scenario.checks_rate:
            return tuned["adopt"], None
        write_config(settings | {"evaluators": yaml.safe_load(Path("tuned.yaml").read_text())})
        cli("rejudge")
        [rate] = [
            each["corrected_rate"] for each in cli_json("report") if each["version"] == tuned["version"]
        ]
    return tuned["adopt"], rate and rate["low"] <= GOOD_SHARE <= rate["high"]


def _fill(verdicts, chance):
    store = JudgedStore("trial.db")
    with closing(store.db), store.db.transaction():
        version = configured_judge(load_config(), store.db, None).version
        return [
            store.judge(
                passed, version=version, output=f"Run {number}.", trace_id=chance.randbytes(16).hex()
            )[0]
            for number, passed in enumerate(verdicts)
        ]


def _share(flags):
    share = proportion(sum(flags), len(flags))
    return f"{sum(flags)} of {len(flags)}, {share.estimate:.1%} ({share.low:.1%} to {share.high:.1%})"


def main(trials):
    for scenario in (NO_GAIN, LENIENT, GAIN):
        # Judging every run again takes most of the time.
        seeds = range(trials // 2 if scenario.checks_rate else trials)
        outcomes = [simulate(scenario, seed) for seed in seeds]
        print(f"{scenario.name}: adopted {_share([adopted for adopted, _ in outcomes])}", flush=True)
        if scenario.checks_rate:
            shown = [(adopted, holds) for adopted, holds in outcomes if holds is not None]
            print(f"  the interval held the truth in {_share([holds for _, holds in shown])}")
            print(f"  and where adopted, in {_share([holds for adopted, holds in shown if adopted])}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
