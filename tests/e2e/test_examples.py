"""The examples, the demo and the zero-code set-up, run as a user runs them."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentlens_otel.cli import main
from tests.support.needs import PROJECT, setting
from tests.support.pages import Ui, link, words
from tests.support.scripted_judge import approve
from tests.support.serve import CLI, ServeProcess
from tests.support.waiting import eventually


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def openai(judge_server):
    """The scripted server plays both the agent's model and the judge."""
    judge_server.script = lambda prompt: approve(prompt) if "reasoning" in prompt else "Post it back to us."
    return {
        "OPENAI_BASE_URL": judge_server.api_base,
        "OPENAI_API_KEY": "none",
        "AGENTLENS_JUDGE_MODEL": "openai/scripted",
    }


def test_in_process_with_an_instrumented_openai_client(openai, judge_server):
    span = json.loads(run(sys.executable, PROJECT / "examples/in_process.py", **openai))

    assert (span["name"], span["attributes"]["gen_ai.evaluation.score.label"]) == (
        "evaluate llm_rubric",
        "pass",
    )
    # The judge uses the same instrumented client, and is not judged in turn.
    _, judge_prompt = judge_server.prompts
    assert "How do I send a lamp back?" in judge_prompt
    assert "Post it back to us." in judge_prompt


def test_watch(openai):
    output = run(sys.executable, PROJECT / "examples/watch_script.py", **openai)

    assert "Can a wool blanket" in output
    assert "judge score 5/5 (>= 4)" in output
    assert output.endswith("1 of 1 passed\n")


def test_to_a_receiver():
    with ServeProcess() as serve:
        run(sys.executable, PROJECT / "examples/to_receiver.py", OTEL_EXPORTER_OTLP_ENDPOINT=serve.url)
        eventually(serve.results)
        assert serve.stop() == 0

    [failure] = json.loads(run(*CLI, "results", "--failed", "--json"))
    assert (failure["evaluator"], "43.50" in failure["reason"]) == ("grounded_numbers", True)


@pytest.mark.parametrize("attached", [True, False])
def test_zero_code(openai, attached):
    Path("checks.yaml").write_text("evaluators: [no_error]")
    Path("agent.py").write_text(
        "import openai\n"
        "openai.OpenAI().chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'Hi'}])"
    )
    exporters = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    variables = openai | exporters | {"AGENTLENS_CONFIG": "checks.yaml" if attached else ""}

    run(Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable, "agent.py", **variables)

    results = json.loads(CliRunner().invoke(main, ["results", "--json"]).stdout)
    assert [result["outcome"] for result in results] == ["pass"] * attached


def test_the_demo_without_a_judge_spends_nothing_and_finds_problems_and_the_broken_tool(judge_server):
    output = run(
        *CLI,
        "demo",
        "--db",
        "demo.db",
        OPENAI_API_KEY="none",
        OPENAI_BASE_URL=judge_server.api_base,
        COLUMNS="200",
    )

    assert "5 of 15 runs failed, and 1 conversation as a whole" in output
    assert all(name in output for name in ("grounded_numbers: ", "max_repeats: ", "no_error: "))
    assert re.findall(r"^(\w[\w ]+?) +(\d+)% of runs +(\S+)", output, re.M) == [
        ("Names the wrong refund amount", "10", "1.4.0"),
        ("Claims a cancellation that was refused", "5", "1.3.0"),
        ("Advertises instead of answering", "4", "1.3.0"),
    ]
    assert "No model was called: a script" in output
    assert "--judge openai/gpt-6-luna" in output
    assert judge_server.requests == []

    finding = "fell from 100% to 29% for runs that used the tool quote_refund"
    with Ui({"store": "demo.db"}) as ui:
        ui.clock.now = time.time()
        inbox = ui.get("/")
        failed = ui.listed(link(inbox, "See the failed runs of release 1.4.0").removeprefix("/?"))
    assert all(finding in text and "track_parcel" not in text for text in (output, words(inbox)))
    assert [each.startswith("How much would I get back") for each in failed] == [True] * 15


def test_the_demo_with_a_judge(openai, judge_server):
    rejection = json.dumps({"reasoning": "Dodges the question.", "score": 1, "verdict": "fail"})
    judge_server.script = lambda prompt: rejection if "best sellers" in prompt else approve(prompt)

    output = run(
        *CLI, "demo", "--exit", "--judge", "openai:gpt-6-luna", **openai | {"AGENTLENS_JUDGE_MODEL": ""}
    )

    assert "4 of 15 runs failed" in output
    assert "Dodges the question." in output
    # The server answers under a dated name, about which litellm would print this after the call.
    assert "Provider List" not in output
    assert list(Path().iterdir()) == []


@pytest.mark.timeout(600)
def test_a_real_model_judges_a_run():
    """Plumbing only: a model this small is no judge, so nothing is claimed about its verdict."""
    api_base = setting("TEST_LLM_URL", "a llama.cpp server with a model called smol")
    # Left to itself, this model reasons in circles until its tokens run out.
    fields = {
        "reasoning": {"type": "string", "minLength": 1, "maxLength": 80},
        "verdict": {"enum": ["pass", "fail"]},
    }
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    params = {
        "response_format": {"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}}
    }
    evaluators = [{"llm_pass_fail": {"criteria": "Names an amount", "max_tokens": 300}}]
    judge = {"model": "openai/smol", "api_base": api_base, "timeout": 500, "params": params}
    with ServeProcess({"judge": judge, "evaluators": evaluators}) as serve:
        run(sys.executable, PROJECT / "examples/to_receiver.py", OTEL_EXPORTER_OTLP_ENDPOINT=serve.url)
        [result] = eventually(serve.results, timeout=580)

    assert result.outcome in ("pass", "fail"), result
    assert (result.model, result.details["output_tokens"] > 0) == ("smol", True)
