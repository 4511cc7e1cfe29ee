import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentlens_otel.cli import main
from agentlens_otel.evaluators import LLMRubric
from agentlens_otel.model import Run

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m1"}
CONTENT = {"gen_ai.prompt": "Write to ada@example.org", "gen_ai.completion": "[bold]Sent\x1b[2J"}


def trace(attributes, name="chat m1"):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"traceId": "0a" * 16, "spanId": "0b" * 8, "name": name, "attributes": pairs}
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()


def inspect(content, *options, config=""):
    Path("agentlens.yaml").write_text(config)
    result = CliRunner().invoke(main, ["inspect", "-", *options], input=content)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_shows_each_field_and_its_origin_as_plain_text():
    shown = inspect(trace(CHAT | CONTENT))

    assert "input       Write to ada@example.org" in shown
    assert "from gen_ai.prompt on chat m1" in shown
    assert "[bold]Sent\ufffd[2J" in shown
    assert "chat m1 (model, 0 ms)" in shown


def test_json_from_gzipped_standard_input():
    (run,) = json.loads(inspect(gzip.compress(trace(CHAT | CONTENT)), "--json"))

    assert (run["span_id"], run["input"], run["model"]) == ("0b" * 8, CONTENT["gen_ai.prompt"], "m1")
    assert (run["tools"], run["session_id"], run["input_tokens"]) == ([], None, None)


@pytest.mark.parametrize("options", [[], ["--json"], ["--prompt"]], ids=["tree", "json", "prompt"])
def test_redaction_comes_first(options):
    shown = inspect(trace(CHAT | CONTENT), *options, config="redact: {presets: [email]}")

    assert "Write to [email 1]" in shown
    assert "ada@" not in shown


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        pytest.param(CHAT, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", id="no content"),
        pytest.param(CHAT | {"gen_ai.prompt": "Hello"}, "there is no final answer", id="no answer"),
        pytest.param({"url.path": "/healthz"}, "is not a run: no GenAI span", id="no run"),
    ],
)
def test_says_why_there_is_nothing_to_judge(attributes, reason):
    assert reason in inspect(trace(attributes))


def test_fields_settings_apply():
    shown = inspect(trace({"q": "Open?", "a": "Yes."}), "--json", config="fields: {input: q, output: a}")

    assert [(run["input"], run["output"]) for run in json.loads(shown)] == [("Open?", "Yes.")]


def test_the_prompt_is_the_judges_own():
    content = trace(CHAT | {"gen_ai.prompt": "Open?", "gen_ai.completion": "Yes.\tAll day. " * 40 + "Bye."})
    (run,) = json.loads(inspect(content, "--json"))

    shown = inspect(content, "--prompt", config="evaluators: [llm_rubric: Polite]")

    assert LLMRubric("Polite").prompt(Run(**run)) in shown


@pytest.mark.parametrize("config", ["", "evaluators: [no_error]"], ids=["no configuration", "only checks"])
def test_without_a_judge_the_default_judges_prompts_are_shown(config):
    (run,) = json.loads(inspect(trace(CHAT | CONTENT), "--prompt", "--json", config=config))

    assert len(run["prompts"]) == 3
    assert all("Write to ada@example.org" in prompt for prompt in run["prompts"].values())


def test_a_missing_file_is_one_message():
    result = CliRunner().invoke(main, ["inspect", "nowhere.json"])

    assert (result.exit_code, result.stderr.strip()) == (2, "Error: nowhere.json: No such file or directory")
