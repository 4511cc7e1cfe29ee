"""Labels in a store of the release count for the upgraded judge if, and only if, it asks the same."""

import json

from tests.support.judged_store import cli, cli_json
from tests.support.live import GOOD, write_config
from tests.support.postgres import default_store

LABEL = """
import json, sys
from tests.support.judged_store import cli, cli_json, read_rows, write_rows
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder

settings = json.loads(sys.argv[1])
with Serve(settings) as serve:
    for answer in ["zgood"] * 3 + ["zbad"] * 2:
        serve.send(TraceBuilder().run(answer=answer))
    serve.settle()
for name in sys.argv[2:]:
    cli("review", "export", "--evaluator", name, "--out", f"{name}.csv")
    rows = [row | {"human": "zgood" in row["output"]} for row in read_rows(f"{name}.csv")]
    cli("review", "import", write_rows(rows, f"{name}.csv"))
"""
JUDGES = {
    "llm_pass_fail": {"criteria": "Helps"},
    "llm_rubric": {"criteria": "Helps", "anchors": {"1": "Useless", "5": "Solves it"}},
    "llm_checklist": {"criteria": ["Helps", "Is polite"]},
    "llm_criteria": {"criteria": ["Helps", "Is polite"]},
    "tone": {},
}


def fair(prompt):
    is_good = GOOD in prompt
    return json.dumps(
        {"reasoning": "r", "verdict": "pass" if is_good else "fail", "score": 5 if is_good else 1}
    )


def test_released_labels_calibrate_and_correct_the_upgraded_judge(run_released, judge_server):
    judge_server.script = fair
    store = default_store()
    same = [{kind: given} for kind, given in JUDGES.items()]
    settings = {"judge": judge_server.settings, "store": store, "evaluators": [*same, {"safety": "Be calm"}]}
    write_config(settings)
    run_released(LABEL, json.dumps(settings), *JUDGES, "safety")
    old = {each["version"]: each for each in cli_json("report")}
    assert [each["corrected_rate"]["estimate"] for each in old.values()] == [0.6] * 6

    write_config(settings | {"evaluators": [*same, {"safety": "Be very calm"}]})
    cli("rejudge")

    after = cli_json("report")
    labelled = {each["evaluator"]: each["labelled"] for each in after if each["version"] not in old}
    assert labelled == dict.fromkeys(JUDGES, 5) | {"safety": 0}
    assert {each["version"]: each for each in after if each["version"] in old} == old
    assert cli_json("calibrate", "--evaluator", "tone")["accuracy"] == 1
